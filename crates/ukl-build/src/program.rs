//! An executable or a library, on its way into a guest.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use ukl_elf::trailer::{self, Trailer};
use ukl_host::files;

/// A compiled application.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Program {
    /// Its absolute path in the guest, or its name in `/ukl`.
    pub name: String,
    /// An executable. If the wrappers linked it, it is linked again from its trailer.
    pub executable: PathBuf,
}

/// A [`Program`] whose executable has been read.
pub struct Loaded<'p> {
    pub program: &'p Program,
    pub data: Vec<u8>,
}

impl Program {
    /// Its path in the guest.
    pub fn guest_path(&self) -> PathBuf {
        Path::new("/ukl").join(&self.name)
    }

    pub(crate) fn load(&self) -> Result<Loaded<'_>> {
        Ok(Loaded { program: self, data: files::read(&self.executable)? })
    }
}

impl Loaded<'_> {
    /// What the compiler wrappers appended. A prebuilt file has none.
    pub fn trailer(&self) -> Option<Trailer<'_>> {
        trailer::decode(&self.data)
    }
}
