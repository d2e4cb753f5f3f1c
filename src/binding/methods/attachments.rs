//! `run.attach`. An attachment is a resource that gives the run's exit and takes its stdin, and each of
//! its outputs is another.

use std::sync::Arc;

use bytes::Bytes;
use futures::{TryFutureExt, TryStreamExt, sink, stream};
use guest_protocol::run::Log;
use napi::ValueType;

use super::prelude::*;
use super::processes::Size;
use super::runs::{MAX_MESSAGE_BYTES, Run, WriteOptions, WriteResult};
use crate::binding::resources::Resource;
use crate::runtime::processes::Exit;
use crate::runtime::runs::{Attaching, Attachment, Message, Start};

#[derive(Options)]
struct AttachOptions {
    #[js(read = optional(start), ts = r#"number | "now" | undefined"#)]
    from: Option<Start>,
    stderr_from: Option<u64>,
    take_over: bool,
    tty: Option<Size>,
    _signal: Given,
}

#[derive(ToJs)]
struct Joined {
    pid: Option<u32>,
    offset: u64,
    stderr_offset: u64,
    saved_offset: u64,
    drawing: String,
    tty: Option<TerminalSize>,
}

#[derive(ToJs)]
struct TerminalSize {
    cols: u32,
    rows: u32,
}

#[method(of = "run")]
async fn attach(
    call: Call,
    #[js(flatten)] run: Run,
    on_join: Callback<Joined>,
    options: AttachOptions,
) -> Result<Resource<Exit>> {
    let how = Attaching {
        from: options.from.unwrap_or(Start::Offset(0)),
        stderr_from: options.stderr_from,
        takes_over: options.take_over,
        size: options.tty.map(Size::of_run).transpose()?,
    };
    let attaching = call.runs.clone().attach(run.into(), how);
    let mut attachment = call.context.until_closed(attaching).await?;
    let joined = Joined {
        pid: attachment.joined.state.stamp.pid.parse().ok(),
        offset: attachment.offsets[0],
        stderr_offset: attachment.offsets[1],
        saved_offset: attachment.joined.saved_offset,
        drawing: std::mem::take(&mut attachment.drawing),
        tty: attachment.joined.size.map(|size| TerminalSize {
            cols: size.cols.into(),
            rows: size.rows.into(),
        }),
    };
    on_join.post(joined, None);

    let attachment = Arc::new(attachment);
    let ending = attachment.clone();
    let exit = stream::once(async move { ending.exit().await });
    let stdin = sink::unfold(
        attachment.clone(),
        async |attachment, data: Option<Bytes>| {
            match data {
                Some(data) => attachment.clone().in_turn(|it| it.type_in(data)).await?,
                None => attachment.clone().in_turn(Attachment::end_input).await?,
            }
            Ok(attachment)
        },
    );
    Ok((call.resources).open_with(attachment, exit, Some(Box::pin(stdin))))
}

#[method(of = "attachment")]
async fn output(call: Call, resource: u32, is_stderr: bool) -> Result<Resource<Bytes>> {
    let log = if is_stderr { Log::Err } else { Log::Out };
    let chunks = call.resources.state::<Attachment>(resource)?.output(log);
    Ok((call.resources).open(chunks.map_ok(|chunk| chunk.data.into()), None))
}

#[method(of = "attachment")]
fn write(
    call: Call,
    resource: u32,
    #[js(read = |data| data.bytes(MAX_MESSAGE_BYTES), ts = "string | Uint8Array")] data: Bytes,
    options: WriteOptions,
) -> Result<impl Future<Output = Result<WriteResult>>> {
    let key = options.key;
    let attachment = call.resources.state::<Attachment>(resource)?;
    let written = attachment.in_turn(|it| it.write(Message { data, key }));
    Ok(written.map_ok(|duplicate| WriteResult { duplicate }))
}

#[method(of = "attachment")]
fn resize(
    call: Call,
    resource: u32,
    #[js(flatten)] size: Size,
) -> Result<impl Future<Output = Result<()>>> {
    let (attachment, size) = (
        call.resources.state::<Attachment>(resource)?,
        size.of_run()?,
    );
    Ok(attachment.in_turn(move |it| it.resize(size)))
}

#[method(of = "attachment")]
fn save_offset(call: Call, resource: u32, offset: u64) -> Result<impl Future<Output = Result<()>>> {
    let attachment = call.resources.state::<Attachment>(resource)?;
    Ok(attachment.in_turn(move |it| it.save_offset(offset)))
}

#[method(of = "attachment")]
async fn kill(call: Call, resource: u32, signal: u8) -> Result<()> {
    let attachment = call.resources.state::<Attachment>(resource)?;
    attachment.kill(signal).await
}

fn start(from: &Input) -> Result<Start> {
    match from.kind {
        ValueType::String if from.string()? == "now" => Ok(Start::Now),
        _ => (u64::read(from).map(Start::Offset))
            .map_err(|_| from.invalid(r#"must be a whole number of bytes, or "now""#)),
    }
}
