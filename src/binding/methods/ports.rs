//! Ports. A socket is a resource that gives and takes bytes. A forward is one that gives nothing,
//! and so is heard to close.

use std::sync::Arc;

use bytes::Bytes;
use futures::{sink, stream};

use super::prelude::*;
use crate::binding::resources::Resource;
use crate::budget::Budget;
use crate::provider::helper::Socket;
use crate::runtime::ports::{DEFAULT_WAIT_MS, Target};

#[derive(Options)]
struct WaitForPortOptions {
    timeout_ms: Option<f64>,
    _signal: Given,
}

#[derive(Options)]
struct ConnectOptions {
    _allow_half_open: bool,
    _signal: Given,
}

/// JavaScript does the listening.
#[derive(Options)]
struct ForwardPortOptions {
    #[js(read = optional(Input::filled_string))]
    _host: Option<String>,
    #[js(read = optional(|number| port_from(0, number)))]
    _host_port: Option<u16>,
    _signal: Given,
}

#[method]
async fn wait_for_port(
    call: Call,
    handle: Handle,
    #[js(read = guest_port)] port: u16,
    options: WaitForPortOptions,
) -> Result<()> {
    let timeout = Budget::positive(options.timeout_ms.unwrap_or(DEFAULT_WAIT_MS));
    let waiting = call.ports.wait(&handle.id, port, timeout);
    call.context.until_closed(waiting).await
}

#[method]
async fn connect(
    call: Call,
    handle: Handle,
    #[js(read = guest_port)] port: u16,
    _options: ConnectOptions,
) -> Result<Resource<Bytes>> {
    open(&call, call.ports.connect(&handle.id, port)).await
}

#[method]
async fn forward_port(
    call: Call,
    handle: Handle,
    #[js(read = guest_port)] port: u16,
    _options: ForwardPortOptions,
) -> Result<Resource<()>> {
    let target = call.ports.target(&handle.id, port);
    let target = Arc::new(call.context.until_closed(target).await?);
    Ok(call.resources.open_with(target, stream::pending(), None))
}

#[method(of = "forward")]
async fn dial(call: Call, resource: u32, _options: AbortOptions) -> Result<Resource<Bytes>> {
    let target = call.resources.state::<Target>(resource)?;
    open(&call, call.ports.connect_to(&target)).await
}

async fn open(
    call: &Call,
    connecting: impl Future<Output = Result<Socket>>,
) -> Result<Resource<Bytes>> {
    let socket = Arc::new(call.context.until_closed(connecting).await?);
    let chunks = stream::try_unfold(socket.clone(), |socket| async {
        Ok(socket.read().await?.map(|chunk| (chunk, socket)))
    });
    let writer = sink::unfold(socket, |socket, data: Option<Bytes>| async {
        match data {
            Some(data) => socket.write(&data).await?,
            None => socket.end(),
        }
        Ok(socket)
    });
    Ok(call.resources.open(chunks, Some(Box::pin(writer))))
}

fn guest_port(number: &Input) -> Result<u16> {
    port_from(1, number)
}

/// As in Node, it may be a string, such as one from the environment.
fn port_from(lowest: u16, number: &Input) -> Result<u16> {
    let text = u32::read(number).map(|port| port.to_string());
    let port = text.or_else(|_| number.string()).ok();
    (port.and_then(|text| text.trim().parse().ok()))
        .filter(|port| *port >= lowest)
        .ok_or_else(|| number.invalid(format!("must be a whole number from {lowest} to 65535")))
}
