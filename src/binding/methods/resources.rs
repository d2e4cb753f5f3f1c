//! Reading and writing a live resource, and closing the runtime that holds them all.

use bytes::Bytes;

use super::prelude::*;

#[method(of = "resource")]
async fn next(
    call: Call,
    resource: u32,
    _is_background: bool,
    _options: AbortOptions,
) -> Result<Option<Value>> {
    call.resources.next(resource).await
}

#[method(of = "resource")]
async fn write(
    call: Call,
    resource: u32,
    #[js(read = optional(|data| data.bytes(usize::MAX)))] data: Option<Bytes>,
) -> Result<()> {
    call.resources.write(resource, data).await
}

#[method(mode = Closing)]
fn close(call: Call) -> Result<impl Future<Output = Result<()>>> {
    let closing = call.runtime.clone().close();
    Ok(async move {
        call.resources.close_all();
        closing.await;
        Ok(())
    })
}

#[cfg(debug_assertions)]
#[method]
async fn panic_for_tests(_: Call) -> Result<()> {
    panic!("asked to")
}
