//! One runtime's live resources: things that outlast a call, and are read or written piece by piece.
//!
//! Nothing is read until JavaScript asks, and a write ends only once the resource has taken it, so a
//! slow side holds the other back. Each read and write is a call, and so keeps Node alive while it waits.

use std::any::Any;
use std::collections::HashMap;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{Sink, SinkExt, Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::data::declare;
use crate::data::{ToJs, Value};
use crate::error::{Error, Result};

/// It is given `None` at the end of the input.
pub type Writer = Pin<Box<dyn Sink<Option<Bytes>, Error = Error> + Send>>;

#[derive(Default)]
pub struct Resources(Mutex<Table>);

#[derive(Default)]
struct Table {
    entries: HashMap<u32, Arc<Entry>>,
    last_id: u32,
}

struct Entry {
    items: tokio::sync::Mutex<BoxStream<'static, Result<Value>>>,
    writer: Option<tokio::sync::Mutex<Writer>>,
    /// For a resource that has methods of its own.
    state: Arc<dyn Any + Send + Sync>,
    closed: CancellationToken,
}

/// As a method's result, it becomes JavaScript's handle to a resource with these items.
pub struct Resource<T>(u32, PhantomData<fn(T)>);

declare!("Resource<{}>": Resource<T>);

impl<T: ToJs> ToJs for Resource<T> {
    fn to_js(self) -> Value {
        Value::Resource(self.0)
    }
}

impl Resources {
    /// Closing the resource drops both ends, which must undo whatever they hold.
    pub fn open<T: ToJs + 'static>(
        &self,
        items: impl Stream<Item = Result<T>> + Send + 'static,
        writer: Option<Writer>,
    ) -> Resource<T> {
        self.open_with(Arc::new(()), items, writer)
    }

    pub fn open_with<T: ToJs + 'static>(
        &self,
        state: Arc<dyn Any + Send + Sync>,
        items: impl Stream<Item = Result<T>> + Send + 'static,
        writer: Option<Writer>,
    ) -> Resource<T> {
        let entry = Entry {
            state,
            items: items.map_ok(T::to_js).fuse().boxed().into(),
            writer: writer.map(Into::into),
            closed: CancellationToken::new(),
        };
        let table = &mut *self.0.lock();
        table.last_id = table.last_id.wrapping_add(1);
        while table.entries.contains_key(&table.last_id) {
            table.last_id = table.last_id.wrapping_add(1);
        }
        table.entries.insert(table.last_id, Arc::new(entry));
        Resource(table.last_id, PhantomData)
    }

    pub fn state<State: Any + Send + Sync>(&self, id: u32) -> Result<Arc<State>> {
        self.get(id)?
            .state
            .clone()
            .downcast()
            .map_err(|_| Error::Closed)
    }

    /// `None` at the end.
    ///
    /// # Cancel safety
    /// Dropping this loses no item.
    pub async fn next(&self, id: u32) -> Result<Option<Value>> {
        let entry = self.get(id)?;
        entry
            .until_closed(async { entry.items.lock().await.try_next().await })
            .await
    }

    /// `None` ends the input. Writes that overlap are whole, and in no set order.
    pub async fn write(&self, id: u32, data: Option<Bytes>) -> Result<()> {
        let entry = self.get(id)?;
        let writer = entry.writer.as_ref();
        let writer =
            writer.ok_or_else(|| Error::invalid("data", "cannot be written to this stream"))?;
        let write = async { writer.lock().await.send(data).await };
        entry.until_closed(write).await
    }

    /// Fails the reads and writes that are waiting.
    pub fn close(&self, id: u32) {
        let entry = self.0.lock().entries.remove(&id);
        entry.inspect(|entry| entry.closed.cancel());
    }

    pub fn close_all(&self) {
        let entries = std::mem::take(&mut self.0.lock().entries);
        entries.values().for_each(|entry| entry.closed.cancel());
    }

    fn get(&self, id: u32) -> Result<Arc<Entry>> {
        self.0.lock().entries.get(&id).cloned().ok_or(Error::Closed)
    }
}

impl Entry {
    async fn until_closed<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = self.closed.run_until_cancelled(work).await;
        outcome.unwrap_or(Err(Error::Closed))
    }
}

#[cfg(test)]
mod tests {
    use futures::channel::mpsc;
    use futures::{FutureExt, poll};

    use super::*;

    /// Gives back what is written to it, and holds nothing.
    fn echo(resources: &Resources) -> u32 {
        let (writer, items) = mpsc::channel(0);
        let writer = Box::pin(writer.sink_map_err(|_| Error::Aborted));
        let items = items.map(Ok::<Option<Bytes>, _>);
        resources.open(items, Some(writer)).0
    }

    #[tokio::test]
    async fn a_write_waits_for_the_reader_and_a_dropped_read_loses_nothing() {
        let resources = Resources::default();
        let id = echo(&resources);
        assert!(resources.next(id).now_or_never().is_none());
        let mut write = Box::pin(resources.write(id, Some("a".into())));
        assert!(poll!(&mut write).is_pending());
        let read = resources.next(id).await;
        assert!(matches!(read, Ok(Some(Value::Buffer(bytes))) if bytes == b"a"));
        write.await.unwrap();
        let (ended, read) = futures::join!(resources.write(id, None), resources.next(id));
        assert!(ended.is_ok() && matches!(read, Ok(Some(Value::Undefined))));
    }

    #[tokio::test]
    async fn closing_fails_the_calls_of_that_resource_alone() {
        let resources = Resources::default();
        let (first, second) = (echo(&resources), echo(&resources));
        let mut read = Box::pin(resources.next(first));
        let mut write = Box::pin(resources.write(second, Some("a".into())));
        assert!(poll!(&mut read).is_pending() && poll!(&mut write).is_pending());
        resources.close(first);
        assert!(matches!(read.await, Err(Error::Closed)) && poll!(&mut write).is_pending());
        resources.close_all();
        assert!(write.await.is_err() && resources.0.lock().entries.is_empty());
    }
}
