//! ELF work for ukl: bytes in, bytes out.
//!
//! `object` does the rewriting. `goblin` does the checking, so that a fault in one parser
//! cannot hide itself.

pub mod backtrace;
mod eh_frame;
mod embed;
mod layout;
pub mod objects;
mod prefix;
pub mod scan;
pub mod sites;
pub mod start;
pub mod trailer;
mod verify;

pub use embed::{Executable, Settings, embed, embedded_file, load_end};
pub use prefix::{prefix_symbols, unprefix_symbols};
pub use verify::{verify_executable, verify_image};

/// What each of the application's symbols gains.
pub const PREFIX: &str = "ukl_";

/// An undefined symbol with this prefix asks for the kernel function named by the rest.
pub const IMPORT_PREFIX: &str = "__ukl_import_";

/// This crate's own source, for the cache key of whatever it helps to make.
pub static SOURCES: include_dir::Dir = include_dir::include_dir!("$CARGO_MANIFEST_DIR/src");

/// Why a file could not be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It is something else altogether.
    #[error("it is not an ELF file")]
    NotElf,
    /// It is an ELF file for another machine.
    #[error("it is built for {0}, not for x86-64")]
    Foreign(String),
    /// It ends early, or contradicts itself.
    #[error("it is truncated or damaged ({0})")]
    Damaged(String),
    /// It is sound, but not what this step needs.
    #[error("{0}")]
    Unsuitable(String),
}

/// This crate's result.
pub type Result<T> = std::result::Result<T, Error>;

impl From<object::Error> for Error {
    fn from(error: object::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl From<object::build::Error> for Error {
    fn from(error: object::build::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl From<goblin::error::Error> for Error {
    fn from(error: goblin::error::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

type ElfFile<'a> = object::read::elf::ElfFile64<'a, object::LittleEndian>;
const LE: object::LittleEndian = object::LittleEndian;

/// Parses an x86-64 file, and says what any other is.
fn parse(data: &[u8]) -> Result<ElfFile<'_>> {
    use goblin::elf::header::{EM_X86_64, machine_to_str};

    if !data.starts_with(&object::elf::ELFMAG) {
        return Err(Error::NotElf);
    }
    let header = goblin::elf::Elf::parse_header(data)?;
    if header.e_machine != EM_X86_64 {
        return Err(Error::Foreign(machine_to_str(header.e_machine).to_owned()));
    }
    if !header.container()?.is_big() {
        return Err(Error::Foreign("x32".to_owned()));
    }
    Ok(ElfFile::parse(data)?)
}
