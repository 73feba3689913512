//! From an application to a bundle, a module per stage.
//!
//! Each stage is a method of [`Builder`] that returns a cache entry. Entries are named by the
//! hash of their inputs, so a later stage puts the names of earlier entries in its own key.
//! `recipe.rs` says which of the tool's own files each kind of entry depends on.

pub mod app;
pub mod assets;
mod bundle;
pub mod calls;
mod checkout;
mod contents;
mod guest;
pub mod kernel;
mod libc;
mod link;
mod memory;
mod program;
mod recipe;
mod rewrite;
mod root;
pub mod sources;
pub mod toolchain;

use std::panic::resume_unwind;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::thread;

use anyhow::Result;
pub use app::App;
pub use contents::Contents;
pub use guest::cargo;
pub use libc::Libc;
pub use link::Gate;
pub use program::Program;
pub use root::Root;
pub use root::packages::TOOLS as PACKAGE_TOOLS;
pub use root::packages::install as install_packages;
pub use sources::portable_entries;
use ukl_bundle::Bundle;
use ukl_host::{Cache, Key, tools};
use ukl_manifest::{Mode, Origin};

/// The one target that ukl builds for, as Rust names it.
pub const TARGET: &str = "x86_64-unknown-linux-gnu";

/// Sources that the user has named in place of apt's, or of our own.
#[derive(Clone, Debug, Default)]
pub struct Origins {
    /// Linux.
    pub linux: Option<Origin>,
    /// glibc.
    pub glibc: Option<Origin>,
    /// The list of Linux's functions that have been reviewed.
    pub reviewed: Option<PathBuf>,
    /// A URL that has each tarball, under its own name.
    pub mirror: Option<String>,
}

/// Runs the stages of a build.
pub struct Builder<'a> {
    cache: &'a Cache<'a>,
    origins: Origins,
    /// The unpacked [`assets`].
    assets: PathBuf,
    /// The versions of the C compiler and the linker, which every compiled entry depends on.
    compiler: Key,
    /// Set once the user has been told that a shortcut is off.
    warned_of_unreviewed: OnceLock<()>,

    // Each of these is worked out when it is first needed.
    apt_updated: OnceLock<()>,
    rustc_version: OnceLock<String>,
    stock_libc: OnceLock<PathBuf>,
    ukl_libc: OnceLock<PathBuf>,
    init: OnceLock<PathBuf>,
    shortcuts: OnceLock<PathBuf>,
}

impl<'a> Builder<'a> {
    /// A builder that keeps its results in `cache`.
    pub fn new(cache: &'a Cache<'a>, origins: Origins) -> Result<Self> {
        Ok(Self {
            cache,
            origins,
            assets: checkout::unpack(cache)?,
            compiler: Key::default().with(tools::version("gcc")?).with(tools::version("ld")?),
            warned_of_unreviewed: OnceLock::new(),
            apt_updated: OnceLock::new(),
            rustc_version: OnceLock::new(),
            stock_libc: OnceLock::new(),
            ukl_libc: OnceLock::new(),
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

    fn rustc_version(&self) -> Result<&str> {
        Ok(memo(&self.rustc_version, || tools::version(guest::own_rust("rustc")))?)
    }
}

/// Runs two stages at once, as each leaves processors idle at times.
fn side_by_side<A, B: Send>(
    first: impl FnOnce() -> Result<A>,
    second: impl FnOnce() -> Result<B> + Send,
) -> Result<(A, B)> {
    thread::scope(|scope| {
        let second = scope.spawn(second);
        let first = first()?;
        Ok((first, second.join().unwrap_or_else(|panic| resume_unwind(panic))?))
    })
}

/// `OnceLock::get_or_try_init`. Two threads may both compute; the cache makes that harmless.
fn memo<T>(cell: &OnceLock<T>, compute: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(value) = cell.get() {
        return Ok(value);
    }
    let value = compute()?;
    Ok(cell.get_or_init(|| value))
}
