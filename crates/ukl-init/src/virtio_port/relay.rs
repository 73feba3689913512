//! Relays the application's streams and signals over the port, to the last byte of output.

use std::io::PipeWriter;
use std::ops::ControlFlow;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use anyhow::Result;
use ukl_protocol::{Boot, Exit, Frame, Stream, ToGuest, ToHost, Tunnels};

use super::host::Host;
use super::timekeeper::Timekeeper;
use crate::agent::Agent;
use crate::process::children::{self, Recipient};
use crate::process::streams::{ChildEnds, Input, OutputKind, Streams};
use crate::process::{application, crash};
use crate::system::peers;

/// Set, by stream, when the host can no longer deliver it.
static CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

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
    if CLOSED[stream as usize].load(Ordering::Relaxed) {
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
    let listener = Listener {
        timekeeper,
        host: host.clone(),
        application_pid: pid,
        agent: Arc::new(Agent { boot: boot.clone(), application_pid: pid }),
        tunnels: Tunnels::default(),
    };
    thread::spawn(move || listener.listen(input));

    let exit = application.wait()?;
    host.tell(ToHost::Ran(began.elapsed().as_nanos() as u64));
    if let Some(crash) = crash::take(pid) {
        host.tell(ToHost::Crashed(crash));
    }
    Ok(exit)
}

/// Acts on what the host sends while the application runs.
struct Listener {
    timekeeper: Timekeeper,
    host: Host,
    application_pid: i32,
    agent: Arc<Agent>,
    /// One for each agent connection.
    tunnels: Tunnels,
}

impl Listener {
    fn listen(&self, input: PipeWriter) {
        let host = self.host.clone();
        let mut input = Input::feed(input, move || host.tell(ToHost::WantInput));
        while let Ok(frame) = self.host.receive() {
            match frame {
                Frame::Data(_, chunk) => input.write(chunk),
                Frame::Message(ToGuest::CloseInput) => input.close(),
                Frame::Message(ToGuest::CloseOutput(stream)) => {
                    CLOSED[stream as usize].store(true, Ordering::Relaxed);
                }
                Frame::Message(ToGuest::Signal(signal)) => {
                    children::signal(self.application_pid, Recipient::Process, signal);
                }
                Frame::Message(ToGuest::Peers(peers)) => {
                    if let Err(error) = peers::record(&peers) {
                        eprintln!("ukl: {error:#}");
                    }
                }
                Frame::Message(ToGuest::Time { unix_nanos }) => {
                    self.timekeeper.take_answer(unix_nanos);
                }
                Frame::Message(ToGuest::Start { .. }) => {}
                Frame::Tunnel(number, bytes) => {
                    // The first bytes of a tunnel open it.
                    if !self.tunnels.is_open(number) && !bytes.is_empty() {
                        self.connect_to_agent(number);
                    }
                    self.tunnels.deliver(number, &bytes);
                }
            }
        }
    }

    /// Opens a tunnel, with a thread of the agent at its end.
    fn connect_to_agent(&self, number: u32) {
        let host = self.host.clone();
        let send = move |bytes| host.send(&Frame::Tunnel(number, bytes));
        let Ok((tunnel_end, agent_end)) = UnixStream::pair() else {
            // A kernel may have no sockets. Sending no bytes closes the host's end.
            send(Vec::new());
            return;
        };
        self.tunnels.open(number, tunnel_end, send);
        let agent = self.agent.clone();
        thread::spawn(move || agent.serve(agent_end));
    }
}
