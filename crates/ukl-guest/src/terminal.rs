//! The user's terminal, while a process in a guest has it.

use std::io;

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use ukl_protocol::Window;

/// The size of the user's terminal, or the usual one if there is none.
pub(crate) fn window() -> Window {
    let size = tcgetwinsize(io::stdin()).or_else(|_| tcgetwinsize(io::stdout()));
    match size {
        Ok(size) if size.ws_row > 0 => Window { rows: size.ws_row, columns: size.ws_col },
        _ => Window { rows: 24, columns: 80 },
    }
}

/// Until this is dropped, the terminal passes each key on as it is, Ctrl-C included.
pub struct RawMode {
    /// None if standard input is not a terminal.
    usual: Option<Termios>,
}

impl RawMode {
    /// Turns it on.
    pub fn enter() -> Self {
        let usual = tcgetattr(io::stdin()).ok();
        if let Some(mut raw) = usual.clone() {
            raw.make_raw();
            let _ = tcsetattr(io::stdin(), OptionalActions::Drain, &raw);
        }
        Self { usual }
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        if let Some(usual) = &self.usual {
            // The terminal may have gone.
            let _ = tcsetattr(io::stdin(), OptionalActions::Drain, usual);
        }
    }
}
