//! The `syscall` instructions of a prebuilt file: which calls they make, and sending them to the
//! gate, the kernel's entry point for code that is already in ring 0.
//!
//! Each such instruction is a *site*. [`analyze`] and [`rewrite`] both begin with these steps:
//!
//! 1. `functions` reads where the file says that its functions are.
//! 2. `code` finds the instructions, the sites among them, and the jumps between them.
//! 3. `numbers` walks back from each site, to find the call numbers that reach it.
//! 4. `plan` looks for a place just before each site where a jump fits. `cancellation` knows the
//!    one site that needs more.
//!
//! Each jump leads to a *trampoline*: a little new code that repeats the instructions from the
//! jump to the site, and enters the gate. [`rewrite`] goes on to write them:
//!
//! 5. `trampolines` assembles them into a new segment.
//! 6. `unwind` describes them to unwinders.
//! 7. `headers` adds the segment to the file.

mod analysis;
mod cancellation;
mod code;
mod functions;
mod go;
mod headers;
mod numbers;
mod plan;
mod rewrite;
mod screen;
mod segment;
mod trampolines;
mod unwind;

pub use analysis::{Analysis, Site, analyze};
pub use plan::Obstacle;
pub use rewrite::rewrite;
pub use screen::may_have_sites;
