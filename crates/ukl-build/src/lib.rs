//! From an application to a bundle, a module per stage.
//!
//! Each stage is a method of [`Builder`] that returns a cache entry. Entries are named by the
//! hash of their inputs, so a later stage puts the names of earlier entries in its own key.

pub mod app;
pub mod assets;
mod bundle;
pub mod calls;
mod contents;
mod guest;
pub mod kernel;
mod libc;
mod link;
mod rewrite;
pub mod sources;
pub mod toolchain;

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::Result;
pub use app::{App, Program};
pub use contents::Contents;
pub use guest::cargo;
pub use libc::Libc;
pub use ukl_bundle::{Bundle, Launch, Sites};
use ukl_host::{Cache, Key, tools};
use ukl_manifest::{Mode, Origin};

/// The one target that ukl builds for, as Rust names it.
pub const TARGET: &str = "x86_64-unknown-linux-gnu";

/// Sources that the user has named in place of apt's.
#[derive(Clone, Debug, Default)]
pub struct Origins {
    /// Linux.
    pub linux: Option<Origin>,
    /// glibc.
    pub glibc: Option<Origin>,
}

/// Runs the stages of a build.
pub struct Builder<'a> {
    cache: &'a Cache<'a>,
    origins: Origins,
    /// The unpacked [`assets`].
    assets: PathBuf,
    /// The versions of the C compiler and the linker, which every compiled entry depends on.
    compiler: Key,
    apt_updated: OnceLock<()>,
    libcs: [OnceLock<PathBuf>; 2],
    init: OnceLock<PathBuf>,
    shortcuts: OnceLock<PathBuf>,
}

impl<'a> Builder<'a> {
    /// A builder that keeps its results in `cache`.
    pub fn new(cache: &'a Cache<'a>, origins: Origins) -> Result<Self> {
        Ok(Self {
            cache,
            origins,
            assets: assets::unpack(cache)?,
            compiler: Key::default().with(tools::version("gcc")?).with(tools::version("ld")?),
            apt_updated: OnceLock::new(),
            libcs: Default::default(),
            init: OnceLock::new(),
            shortcuts: OnceLock::new(),
        })
    }

    /// The cache.
    pub fn cache(&self) -> &'a Cache<'a> {
        self.cache
    }

    /// Builds `app` for `mode`. The application comes first, so that its errors come early.
    pub fn build(&self, app: &App, mode: Mode) -> Result<Bundle> {
        let program = self.compile(app)?;
        self.bundle(&app.contents(program)?, mode)
    }
}

/// `OnceLock::get_or_try_init`. Two threads may both compute; the cache makes that harmless.
fn memo<T>(cell: &OnceLock<T>, compute: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => compute().map(|value| cell.get_or_init(|| value)),
    }
}
