//! The tool's own executable, which it runs again as a compiler and as a supervisor.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};

#[expect(clippy::disallowed_methods, reason = "this is the one place that asks")]
static PATH: LazyLock<Option<PathBuf>> = LazyLock::new(|| env::current_exe().ok());

/// Notes where the executable is. Call it at the start of `main`.
///
/// Cargo may replace the file while the tool runs. From then on, Linux reports a path that ends in
/// " (deleted)", and that cannot be run.
pub fn locate() {
    LazyLock::force(&PATH);
}

/// Where the executable was when the tool started.
pub fn path() -> Result<&'static Path> {
    PATH.as_deref().context("cannot find this program's own path; is /proc mounted?")
}
