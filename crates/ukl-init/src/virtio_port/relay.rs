//! Relays the application's streams and signals over the port, to the last byte of output.

use std::io::PipeWriter;
use std::ops::ControlFlow;
use std::thread;
use std::time::Instant;

use anyhow::Result;
use ukl_protocol::{Boot, Exit, Frame, Stream, ToHost};

use super::host::Host;
use super::listener::{Listener, is_closed};
use super::timekeeper::Timekeeper;
use crate::agent::Agent;
use crate::process::streams::{ChildEnds, OutputKind, Streams};
use crate::process::{application, children, crash};

/// Runs the application, and returns once every process has ended and all output is sent.
pub fn run(boot: &Boot, host: &Host, timekeeper: Timekeeper) -> Result<Exit> {
    let output_kind = if boot.terminal { OutputKind::Terminal } else { OutputKind::Pipe };
    let streams = Streams::open(output_kind)?;
    let pumps = streams.outputs.pump({
        let host = host.clone();
        move |stream, chunk| send_output(&host, stream, chunk)
    });

    let exit = supervise(boot, host, timekeeper, streams.child, streams.input);

    // With every writer gone, the pumps reach the end of their streams.
    children::end_all();
    pumps.join();
    exit
}

fn send_output(host: &Host, stream: Stream, chunk: Vec<u8>) -> ControlFlow<()> {
    if is_closed(stream) {
        return ControlFlow::Break(());
    }
    host.send(&Frame::Data(stream, chunk));
    ControlFlow::Continue(())
}

/// Starts the application, and keeps the host informed until it has ended.
fn supervise(
    boot: &Boot,
    host: &Host,
    timekeeper: Timekeeper,
    streams: ChildEnds,
    input: PipeWriter,
) -> Result<Exit> {
    let application = application::start(boot, streams)?;
    let began = Instant::now();
    let pid = application.pid;
    host.tell(ToHost::Started);

    if boot.keep_time {
        timekeeper.keep_asking(host.clone());
    }
    let agent = Agent { boot: boot.clone(), application_pid: pid };
    let listener = Listener::new(host.clone(), agent, timekeeper);
    thread::spawn(move || listener.listen(input));

    let exit = application.wait()?;
    host.tell(ToHost::Ran(began.elapsed().as_nanos() as u64));
    if let Some(crash) = crash::take(pid) {
        host.tell(ToHost::Crashed(crash));
    }
    Ok(exit)
}
