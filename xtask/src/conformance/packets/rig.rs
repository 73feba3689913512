//! The host's hold on a running guest: its cable, and its application, the puppet.
//!
//! Both move in steps. A step ends when the guest has done all that it can without another frame,
//! command or tick, so nothing that follows depends on how fast the host is.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ukl_guest::Handle;

use super::frames::{self, Frame};

/// A guest that says nothing for this long never will.
const PATIENCE: Duration = Duration::from_secs(120);

/// A socket may pass a longer write on in pieces.
const MAX_BURST_BYTES: usize = 32 << 10;

/// Whether frames from the guest get through.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Up,
    /// The device cannot send, so frames stay in its ring.
    Stalled,
    /// There is no carrier.
    Down,
}

/// A frame from the guest, and the tick in which it left.
pub struct Timed {
    pub ticks: u32,
    pub frame: Result<Frame>,
}

/// What the guest did in a step.
pub struct Step {
    /// One for each command.
    pub answers: Vec<String>,
    pub frames: Vec<Timed>,
}

pub struct Rig<'a> {
    boot: &'a Handle,
    puppet: BufReader<UnixStream>,
    cable: BufReader<UnixStream>,
    /// The device's end of the cable.
    far_end: &'a UnixStream,
    link: Link,
    frames_sent: usize,
    /// Frames that no marker has followed yet.
    untimed: Vec<Result<Frame>>,
    /// Whether a step has failed half way. No other can follow.
    is_broken: bool,
}

impl<'a> Rig<'a> {
    pub fn new(
        boot: &'a Handle,
        puppet: UnixStream,
        cable: UnixStream,
        far_end: &'a UnixStream,
    ) -> Result<Self> {
        for socket in [&puppet, &cable] {
            socket.set_read_timeout(Some(PATIENCE))?;
            socket.set_write_timeout(Some(PATIENCE))?;
        }
        Ok(Self {
            boot,
            puppet: BufReader::new(puppet),
            cable: BufReader::new(cable),
            far_end,
            link: Link::Up,
            frames_sent: 0,
            untimed: Vec::new(),
            is_broken: false,
        })
    }

    pub fn link(&self) -> Link {
        self.link
    }

    /// Takes effect at once. What a stalled device has held comes with the next step.
    pub fn set_link(&mut self, link: Link) -> Result<()> {
        let has_carrier = link != Link::Down;
        if has_carrier != (self.link != Link::Down) {
            self.boot.set_link(has_carrier)?;
            self.ask("await_carrier")?;
        }
        if link == Link::Stalled {
            self.fill_cable()?;
        }
        self.link = link;
        Ok(())
    }

    /// Delivers `frames` in one burst, and then runs `commands`. Once the guest is quiet, it runs
    /// `queries`, whose answers follow those of the commands.
    ///
    /// What TCP does depends on whether its last frames have left. So the device sends nothing
    /// until the commands are over, unless one of them waits for it.
    pub fn step(
        &mut self,
        frames: &[Vec<u8>],
        commands: &[String],
        queries: &[String],
    ) -> Result<Step> {
        self.guarded(|rig| {
            let is_up = rig.link == Link::Up;
            let holds_frames = is_up && !commands.iter().any(|command| awaits_device(command));
            if holds_frames {
                rig.fill_cable()?;
            }
            rig.send_burst(frames)?;

            let await_frames = format!("await_frames {}", rig.frames_sent);
            let work = [&[await_frames], commands, &["await_workers".to_owned()]].concat();
            let flush = Vec::from_iter(is_up.then(|| "flush".to_owned()));
            rig.tell(&work)?;
            rig.tell(&[&flush, queries].concat())?;

            // Reading the cable lets the device go on.
            let mut frames = Vec::new();
            if is_up && !holds_frames {
                frames = rig.read_until_flushed()?;
            }
            let mut answers = rig.read_answers(work.len())?[1..][..commands.len()].to_vec();
            if holds_frames {
                frames = rig.read_until_flushed()?;
            }
            rig.read_answers(flush.len())?;
            answers.extend(rig.read_answers(queries.len())?);
            Ok(Step { answers, frames })
        })
        .with_context(|| format!("after {} frames and the commands {commands:?}", frames.len()))
    }

    /// Runs a command, and leaves whatever it sends for the next step.
    pub fn ask(&mut self, command: &str) -> Result<String> {
        self.guarded(|rig| {
            rig.tell(&[command.to_owned()])?;
            Ok(rig.read_answers(1)?.concat())
        })
        .with_context(|| format!("after the command {command}"))
    }

    /// Waits for a frame that leaves with no help from a flush. The next step returns it.
    pub fn await_frame(&mut self) -> Result<()> {
        self.guarded(|rig| {
            let frame = rig.read_frame()?;
            rig.untimed.push(frames::parse(&frame));
            Ok(())
        })
    }

    fn guarded<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        ensure!(!self.is_broken, "the guest has stopped answering");
        let result = work(self);
        self.is_broken = result.is_err();
        result
    }

    fn send_burst(&mut self, frames: &[Vec<u8>]) -> Result<()> {
        let burst: Vec<u8> = frames.iter().flat_map(|frame| with_length(frame)).collect();
        ensure!(burst.len() <= MAX_BURST_BYTES, "a burst is too long to arrive all at once");
        self.cable.get_mut().write_all(&burst)?;
        self.frames_sent += frames.len();
        Ok(())
    }

    /// Leaves the device no room to write, until we next read.
    fn fill_cable(&mut self) -> Result<()> {
        self.far_end.set_nonblocking(true)?;
        let filler = with_length(&frames::filler());
        loop {
            match self.far_end.write(&filler) {
                Ok(count) => ensure!(count == filler.len(), "the cable took part of a frame"),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn tell(&mut self, commands: &[String]) -> Result<()> {
        let mut text: String = commands.iter().flat_map(|command| [command, "\n"]).collect();
        text += "\n";
        Ok(self.puppet.get_mut().write_all(text.as_bytes())?)
    }

    fn read_answers(&mut self, count: usize) -> Result<Vec<String>> {
        let mut answers = Vec::new();
        for _ in 0..count {
            let mut line = String::new();
            self.puppet.read_line(&mut line).context("the application does not answer")?;
            ensure!(!line.is_empty(), "the application has ended");
            answers.push(line.trim_end().to_owned());
        }
        Ok(answers)
    }

    fn read_until_flushed(&mut self) -> Result<Vec<Timed>> {
        let mut timed = Vec::new();
        loop {
            match frames::parse(&self.read_frame()?) {
                Ok(Frame::Marker { ticks, is_last }) => {
                    timed.extend(self.untimed.drain(..).map(|frame| Timed { ticks, frame }));
                    if is_last {
                        return Ok(timed);
                    }
                }
                frame => self.untimed.push(frame),
            }
        }
    }

    fn read_frame(&mut self) -> Result<Vec<u8>> {
        let mut length = [0; 4];
        self.cable.read_exact(&mut length).context("the guest sends no frame")?;
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.cable.read_exact(&mut frame)?;
        Ok(frame)
    }
}

fn awaits_device(command: &str) -> bool {
    matches!(command.split(' ').next(), Some("tick" | "await_sent"))
}

fn with_length(frame: &[u8]) -> Vec<u8> {
    [&(frame.len() as u32).to_be_bytes(), frame].concat()
}
