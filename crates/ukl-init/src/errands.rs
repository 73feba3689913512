//! What the host asks for while the application runs.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ukl_protocol::{Boot, Bytes, Frame, Reply, Request, Stream, user_network};

use crate::children::{self, Child};
use crate::{path, relay, sampler, supervise};

/// The host's end of an errand, for any thread to answer on.
#[derive(Clone)]
pub struct Asker(Arc<Mutex<UnixStream>>);

impl Asker {
    pub fn send(&self, frame: &Frame<Reply>) -> io::Result<()> {
        frame.write_to(&*self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn tell(&self, reply: Reply) {
        let _ = self.send(&Frame::Message(reply));
    }
}

/// Serves one errand, until the host closes it.
pub fn serve(boot: &Boot, application: i32, socket: UnixStream) -> Result<()> {
    let asker = Asker(Arc::new(Mutex::new(socket.try_clone()?)));
    while let Ok(Frame::Message(request)) = Frame::read_from(&socket) {
        let result = match request {
            Request::Put(name) => put(path(&name), &socket),
            Request::Find(name) => {
                asker.tell(if supervise::can_find(boot, &name) {
                    Reply::Ready
                } else {
                    Reply::Missing
                });
                Ok(())
            }
            Request::Exec(words) => exec(boot, application, &words, &socket, &asker),
            Request::AwaitPort(port) => await_port(port, &socket, &asker),
            Request::Sample(hertz) => sampler::run(hertz, &asker),
            Request::WantOutput | Request::CloseInput => Ok(()),
        };
        if let Err(error) = result {
            asker.tell(Reply::Failed(format!("{error:#}")));
            // The host may still be sending, and would otherwise fill the tunnel.
            io::copy(&mut &socket, &mut io::sink())?;
        }
    }
    Ok(socket.shutdown(Shutdown::Both)?)
}

/// The file appears whole or not at all.
fn put(target: &Path, socket: &UnixStream) -> Result<()> {
    let partial = format!("/run/put-{}", rustix::thread::gettid().as_raw_pid());
    let options = File::options().write(true).create(true).truncate(true).mode(0o755).clone();
    let mut file = (!target.exists()).then(|| options.open(&partial)).transpose()?;
    let mut copy = || loop {
        match (Frame::<Request>::read_from(socket)?, &mut file) {
            (Frame::Data(_, bytes), None) if bytes.is_empty() => return Ok(()),
            (Frame::Data(_, bytes), Some(_)) if bytes.is_empty() => {
                fs::create_dir_all(target.parent().unwrap_or(target))?;
                return Ok(fs::rename(&partial, target)?);
            }
            (Frame::Data(_, bytes), Some(file)) => file.write_all(&bytes)?,
            (Frame::Data(..), None) => {}
            _ => bail!("it was cut short"),
        }
    };
    let result = copy().with_context(|| format!("cannot copy in {}", target.display()));
    let _ = fs::remove_file(&partial);
    result
}

fn exec(
    boot: &Boot,
    application: i32,
    words: &[Bytes],
    socket: &UnixStream,
    asker: &Asker,
) -> Result<()> {
    let (program, args) = words.split_first().context("there is no command")?;
    let ((stdin, input), (output, stdout), (errors, stderr)) =
        (io::pipe()?, relay::pipe()?, relay::pipe()?);
    let mut command = supervise::command(boot, program);
    command.args(args.iter().map(|arg| path(arg))).env("UKL_APP_PID", application.to_string());
    let child = Child::spawn(command.stdin(stdin).stdout(stdout).stderr(stderr))?;
    drop(command);

    // One chunk is in flight at a time, so a reader that stalls holds up only this process.
    let (credit, credits) = mpsc::channel();
    let credits = Arc::new(Mutex::new(credits));
    let pumps = [(Stream::Output, output), (Stream::Error, errors)].map(|(stream, from)| {
        let (asker, credits) = (asker.clone(), credits.clone());
        thread::spawn(move || {
            relay::pump(from, |bytes| {
                let credits = credits.lock().ok()?;
                asker.send(&Frame::Data(stream, bytes)).ok().and_then(|()| credits.recv().ok())
            });
        })
    });
    let (pid, reporter, feeder) = (child.pid, asker.clone(), asker.clone());
    thread::spawn(move || {
        pumps.into_iter().for_each(|pump| drop(pump.join()));
        child.wait().map(|exit| reporter.tell(Reply::Exited(exit)))
    });

    let mut chunks = Some(relay::feed(input, move || feeder.tell(Reply::WantInput)));
    while let Ok(frame) = Frame::read_from(socket) {
        match frame {
            Frame::Data(_, bytes) => drop(chunks.as_ref().map(|chunks| chunks.send(bytes))),
            Frame::Message(Request::WantOutput) => drop(credit.send(())),
            _ => chunks = None,
        }
    }
    children::signal(pid, true, libc::SIGKILL);
    Ok(())
}

/// It connects as QEMU would, so a server that listens only on loopback does not count.
fn await_port(port: u16, mut socket: &UnixStream, asker: &Asker) -> Result<()> {
    socket.set_read_timeout(Some(Duration::from_millis(20)))?;
    while TcpStream::connect((user_network::GUEST, port)).is_err() {
        // This is both the pause and the test that the host still cares.
        if io::Read::read(&mut socket, &mut [0]).is_ok() {
            return Ok(());
        }
    }
    asker.tell(Reply::Ready);
    Ok(socket.set_read_timeout(None)?)
}
