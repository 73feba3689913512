//! The virtio port to init. It carries the application's streams, the control messages, and a
//! tunnel for each connection to the guest agent.

use std::io::{self, BufReader};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread;

use ukl_protocol::{Frame, Stream, ToGuest, Tunnels};

use super::input::Input;
use super::output::Output;
use crate::Streams;
use crate::sender::Sender;

/// The port, with a thread serving each direction.
pub struct Port {
    pub sender: Sender<ToGuest>,
    pub output: Output,
    ask_for_input: mpsc::Sender<()>,
    tunnels: Tunnels,
    pub next_tunnel: u32,
}

impl Port {
    /// Begins relaying `streams`. All else that arrives goes to `inputs`.
    pub fn open(
        socket: UnixStream,
        streams: Streams,
        inputs: mpsc::Sender<Input>,
    ) -> io::Result<Self> {
        let sender = Sender::new(socket.try_clone()?);
        let tunnels = Tunnels::default();
        let (source, sinks) = streams.split();

        let output = Output::start(sinks, {
            let (sender, inputs) = (sender.clone(), inputs.clone());
            // A closed pipe is the application's to deal with. Any other failure ends the run.
            move |stream, error| {
                if error.kind() != io::ErrorKind::BrokenPipe {
                    let _ = inputs.send(Input::OutputFailed(error));
                }
                sender.tell(ToGuest::CloseOutput(stream));
            }
        });
        let receiver = Receiver { output: output.clone(), tunnels: tunnels.clone(), inputs };
        thread::spawn(move || receiver.run(socket));

        let (ask_for_input, input_requests) = mpsc::channel();
        let input_sender = sender.clone();
        thread::spawn(move || {
            source.feed(&input_requests, |chunk| {
                input_sender.send(&Frame::Data(Stream::Input, chunk))
            });
            input_sender.tell(ToGuest::CloseInput);
        });
        Ok(Self { sender, output, ask_for_input, tunnels, next_tunnel: 0 })
    }

    pub fn tell(&self, message: ToGuest) {
        self.sender.tell(message);
    }

    /// A guest that has hung reads nothing, and must not hold up whoever is ending it.
    pub fn tell_without_waiting(&self, message: ToGuest) {
        let sender = self.sender.clone();
        thread::spawn(move || sender.tell(message));
    }

    /// Sends the next piece of standard input, if there is one.
    pub fn send_input(&self) {
        let _ = self.ask_for_input.send(());
    }

    /// Connects `socket` to the guest agent.
    pub fn open_tunnel(&mut self, socket: UnixStream) {
        let number = self.next_tunnel;
        self.next_tunnel += 1;
        let sender = self.sender.clone();
        self.tunnels.open(number, socket, move |bytes| sender.send(&Frame::Tunnel(number, bytes)));
    }

    pub fn close_tunnels(&self) {
        self.tunnels.close_all();
    }
}

/// The receiving direction.
struct Receiver {
    output: Output,
    tunnels: Tunnels,
    inputs: mpsc::Sender<Input>,
}

impl Receiver {
    fn run(self, socket: UnixStream) {
        let mut frames = BufReader::new(socket);
        let end = loop {
            match Frame::read_from(&mut frames) {
                Ok(Frame::Message(message)) => self.deliver(Input::Message(message)),
                Ok(Frame::Data(stream, bytes)) => self.output.push(stream, bytes),
                Ok(Frame::Tunnel(number, bytes)) => self.tunnels.deliver(number, &bytes),
                Err(error) => break error,
            }
        };
        self.tunnels.close_all();
        self.output.end();
        self.deliver(Input::PortClosed(end));
    }

    /// Nobody listens once the session has ended.
    fn deliver(&self, input: Input) {
        let _ = self.inputs.send(input);
    }
}
