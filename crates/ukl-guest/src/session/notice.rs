//! What a session's threads have for the thread that tells its caller.

use std::path::Path;

use ukl_bundle::state::Program;
use ukl_manifest::Publish;

use crate::Event;

/// An [`Event`] that owns what it says.
pub enum Notice {
    Started(Vec<Publish>),
    Stopping,
    Runs(Program),
    /// Why the application is unhealthy, if it is.
    Health(Option<String>),
    Note(String),
    Warning(String),
    /// A line of the kernel's log that begins a warning or a bug report.
    Complaint(String),
}

impl Notice {
    pub fn tell(self, kernel_log: &Path, tell: &mut dyn FnMut(Event)) {
        match self {
            Self::Started(ports) => tell(Event::Started(&ports)),
            Self::Stopping => tell(Event::Stopping),
            Self::Runs(program) => tell(Event::Runs(&program)),
            Self::Health(None) => tell(Event::Healthy),
            Self::Health(Some(why)) => tell(Event::Unhealthy(&why)),
            Self::Note(text) => tell(Event::Note(&text)),
            Self::Warning(text) => tell(Event::Warning(&text)),
            Self::Complaint(line) => {
                let log = kernel_log.display();
                let text = format!("the guest's kernel reported: {line}\nIts log is {log}");
                tell(Event::Warning(&text));
            }
        }
    }
}
