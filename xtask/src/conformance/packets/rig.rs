//! The host's hold on a running guest: its cable, and its application, the puppet.
//!
//! Both move in steps. A step ends when the guest has done all that it can without another frame,
//! command or tick, so nothing that follows depends on how fast the host is.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ukl_guest::Handle;

use super::cable::Cable;
use super::frames::{self, Frame, RawFrame};

/// A guest that says nothing for this long never will.
const PATIENCE: Duration = Duration::from_secs(120);

/// Lets the application begin to wait for frames, before they come. No trace depends on it, but
/// frames that come sooner are received by an interrupt.
const HEAD_START: Duration = Duration::from_millis(10);

/// Whether frames from the guest get through.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Up,
    /// The device cannot send, so frames stay in its ring.
    Stalled,
    /// There is no carrier.
    Down,
}

/// When a step's frames come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arrival {
    /// The kernel has dealt with them before the first command.
    BeforeCommands,
    /// They are sent once the first command has answered. The second must wait for them.
    AfterFirstCommand,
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
    cable: Cable<'a>,
    link: Link,
    frames_sent: usize,
    /// Frames that no marker has followed yet.
    untimed: Vec<Result<Frame>>,
    /// Whether a step has failed half way. No other can follow.
    is_broken: bool,
}

impl<'a> Rig<'a> {
    pub fn new(boot: &'a Handle, puppet: UnixStream, cable: Cable<'a>) -> Result<Self> {
        for socket in [&puppet, cable.near_end()] {
            socket.set_read_timeout(Some(PATIENCE))?;
            socket.set_write_timeout(Some(PATIENCE))?;
        }
        Ok(Self {
            boot,
            puppet: BufReader::new(puppet),
            cable,
            link: Link::Up,
            frames_sent: 0,
            untimed: Vec::new(),
            is_broken: false,
        })
    }

    pub fn link(&self) -> Link {
        self.link
    }

    pub fn cable(&self) -> &Cable<'a> {
        &self.cable
    }

    /// Takes effect at once. What a stalled device has held comes with the next step.
    pub fn set_link(&mut self, link: Link) -> Result<()> {
        let has_carrier = link != Link::Down;
        if has_carrier != (self.link != Link::Down) {
            self.boot.set_link(has_carrier)?;
            self.ask("await_carrier")?;
        }
        if link == Link::Stalled {
            self.cable.fill()?;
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
        frames: &[RawFrame],
        commands: &[String],
        queries: &[String],
    ) -> Result<Step> {
        self.step_with(Arrival::BeforeCommands, frames, commands, queries)
    }

    /// As [`Self::step`], for frames that may come later.
    pub fn step_with(
        &mut self,
        arrival: Arrival,
        frames: &[RawFrame],
        commands: &[String],
        queries: &[String],
    ) -> Result<Step> {
        self.guarded(|rig| {
            let is_up = rig.link == Link::Up;
            let holds_frames = is_up && !commands.iter().any(|command| awaits_device(command));
            if holds_frames {
                rig.cable.fill()?;
            }

            let work = [commands, &["await_workers".to_owned()]].concat();
            let flush = Vec::from_iter(is_up.then(|| "flush".to_owned()));
            let ending = [&flush, queries].concat();
            let mut answers = rig.begin(arrival, frames, &work, &ending)?;

            // Reading the cable lets the device go on.
            let mut frames = Vec::new();
            if is_up && !holds_frames {
                frames = rig.read_until_flushed()?;
            }
            if arrival == Arrival::BeforeCommands {
                // This is the answer of `await_frames`.
                rig.read_answers(1)?;
            }
            answers.extend(rig.read_answers(work.len() - answers.len())?);
            answers.truncate(commands.len());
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
            let frames = rig.read_frames()?;
            rig.untimed.extend(frames);
            Ok(())
        })
    }

    fn guarded<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        ensure!(!self.is_broken, "the guest has stopped answering");
        let result = work(self);
        self.is_broken = result.is_err();
        result
    }

    /// Sends `frames` and all the commands of a step. Returns the answers that it has waited for.
    fn begin(
        &mut self,
        arrival: Arrival,
        frames: &[RawFrame],
        work: &[String],
        ending: &[String],
    ) -> Result<Vec<String>> {
        match arrival {
            Arrival::BeforeCommands => {
                self.send_burst(frames)?;
                let await_frames = format!("await_frames {}", self.frames_sent);
                self.tell(&[&[await_frames], work].concat())?;
                self.tell(ending)?;
                Ok(Vec::new())
            }
            Arrival::AfterFirstCommand => {
                self.tell(&work[..1])?;
                self.tell(&work[1..])?;
                self.tell(ending)?;
                let answers = self.read_answers(1)?;
                thread::sleep(HEAD_START);
                self.send_burst(frames)?;
                Ok(answers)
            }
        }
    }

    fn send_burst(&mut self, frames: &[RawFrame]) -> Result<()> {
        self.cable.send_burst(frames)?;
        self.frames_sent += frames.len();
        Ok(())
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
            for frame in self.read_frames()? {
                let Ok(Frame::Marker { ticks, is_last }) = frame else {
                    self.untimed.push(frame);
                    continue;
                };
                timed.extend(self.untimed.drain(..).map(|frame| Timed { ticks, frame }));
                if is_last {
                    return Ok(timed);
                }
            }
        }
    }

    /// What comes of the driver's next frame. A bad one fails its script, and not the rig.
    fn read_frames(&mut self) -> Result<Vec<Result<Frame>>> {
        Ok(match frames::transmit(self.cable.read()?) {
            Ok(frames) => frames.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        })
    }
}

fn awaits_device(command: &str) -> bool {
    matches!(command.split(' ').next(), Some("tick" | "await_sent"))
}
