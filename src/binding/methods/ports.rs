//! Ports. A socket is a resource that gives and takes bytes. A forward is one that gives nothing,
//! and so is heard to close. A route is one that gives its port in the guest.

use std::sync::Arc;

use bytes::Bytes;
use futures::{sink, stream};

use super::prelude::*;
use crate::binding::resources::Resource;
use crate::budget::Budget;
use crate::provider::helper::Socket;
use crate::runtime::ports::{DEFAULT_WAIT_MS, Route, Target};
use crate::runtime::runs::RunRef;

#[derive(Options)]
struct WaitForPortOptions {
    timeout_ms: Option<f64>,
    #[js(read = optional(Input::loose_string))]
    session_id: Option<String>,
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

#[derive(Options)]
struct ExposeHostPortOptions {
    #[js(read = optional(|number| port_from(0, number)))]
    guest_port: Option<u16>,
    _signal: Given,
}

#[method]
async fn wait_for_port(
    call: Call,
    handle: Handle,
    #[js(read = port_number)] port: u16,
    options: WaitForPortOptions,
) -> Result<()> {
    let timeout = Budget::positive(options.timeout_ms.unwrap_or(DEFAULT_WAIT_MS));
    let server = options.session_id.map(|session_id| RunRef {
        sandbox: handle.sandbox.clone(),
        session_id,
        command_id: String::new(),
    });
    let server = server.map(|run| (&*call.runs, run));
    let waiting = call.ports.wait(&handle.sandbox, port, timeout, server);
    call.context.until_closed(waiting).await
}

#[method]
async fn connect(
    call: Call,
    handle: Handle,
    #[js(read = port_number)] port: u16,
    _options: ConnectOptions,
) -> Result<Resource<Bytes>> {
    open(&call, call.ports.connect(&handle.sandbox, port)).await
}

#[method]
async fn forward_port(
    call: Call,
    handle: Handle,
    #[js(read = port_number)] port: u16,
    _options: ForwardPortOptions,
) -> Result<Resource<()>> {
    let target = call.ports.target(&handle.sandbox, port);
    let target = Arc::new(call.context.until_closed(target).await?);
    Ok(call.resources.open_with(target, stream::pending(), None))
}

#[method(of = "forward")]
async fn dial(call: Call, resource: u32, _options: AbortOptions) -> Result<Resource<Bytes>> {
    let target = call.resources.state::<Target>(resource)?;
    open(&call, call.ports.connect_to(&target)).await
}

/// JavaScript connects to the host's port, so nothing that the guest says can choose another.
#[method]
async fn expose_host_port(
    call: Call,
    handle: Handle,
    #[js(read = port_number)] _port: u16,
    options: ExposeHostPortOptions,
) -> Result<Resource<u32>> {
    let route = (call.ports).expose(&handle.sandbox, options.guest_port.unwrap_or(0));
    let route = Arc::new(call.context.until_closed(route).await?);
    let port = stream::iter([Ok(route.port().into())]);
    Ok(call.resources.open_with(route, port, None))
}

#[method(of = "route")]
async fn accept(call: Call, resource: u32, _options: AbortOptions) -> Result<Resource<Bytes>> {
    let route = call.resources.state::<Route>(resource)?;
    open(&call, call.ports.accept(&route)).await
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

fn port_number(number: &Input) -> Result<u16> {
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
