//! The code that a guest's processes run, as the host has it, for naming their frames.

mod files;
mod maps;

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use typed_arena::Arena;
use ukl_bundle::Bundle;
use ukl_elf::backtrace::{self, Frame, Symbols, Thread};
use ukl_protocol::Crash;

pub(crate) use self::files::GuestFiles;
use self::maps::Mapping;
use crate::Plan;

/// A frame of a process, and the name of the file that its code is in.
#[derive(Clone, Debug)]
pub struct NamedFrame {
    /// Its address in the process, and its function.
    pub frame: Frame,
    /// None if the code is in no file, as a JIT compiler's is not.
    pub file: Option<String>,
}

/// The frames of the thread that has crashed in a guest of this `plan`, the innermost first.
pub fn backtrace(crash: &Crash, bundle: &Bundle, plan: &Plan) -> Result<Vec<NamedFrame>> {
    let registers = crash.registers.as_slice().try_into()?;
    let thread = Thread { registers, stack_address: crash.stack_address, stack: &crash.stack };
    let contents = Arena::new();
    let process = Library::new(bundle, plan, &contents)?.process(&crash.maps);
    Ok(process.unwind(&thread).into_iter().flat_map(|address| process.frames(address)).collect())
}

/// The symbols of each file that a process has been seen to run.
pub(crate) struct Library<'a> {
    bundle: &'a Bundle,
    files: GuestFiles<'a>,
    contents: &'a Arena<Vec<u8>>,
    symbols: HashMap<PathBuf, Option<Rc<Symbols<'a>>>>,
}

/// A process's code.
pub(crate) struct Process<'a> {
    mappings: Vec<(Mapping, Option<Rc<Symbols<'a>>>)>,
}

impl<'a> Library<'a> {
    /// The files that it reads are kept in `contents`.
    pub fn new(bundle: &'a Bundle, plan: &Plan, contents: &'a Arena<Vec<u8>>) -> Result<Self> {
        Ok(Self {
            bundle,
            files: GuestFiles::new(bundle, plan)?,
            contents,
            symbols: HashMap::new(),
        })
    }

    /// The process that has these lines in /proc/PID/maps. The init of an earlier release sends
    /// none, and then the application is taken to be at its own addresses.
    pub fn process(&mut self, maps: &[u8]) -> Process<'a> {
        let mut mappings = maps::parse(maps);
        if mappings.is_empty() && !self.bundle.has_root_protocol() {
            mappings.push(Mapping {
                addresses: 0..u64::MAX,
                offset: 0,
                path: self.bundle.path.clone().into(),
            });
        }
        let with_symbols = |mapping: Mapping| {
            let symbols = self.symbols.entry(mapping.path.clone()).or_insert_with_key(|path| {
                let content = self.contents.alloc(self.files.content(path)?);
                Symbols::read(content).ok().map(Rc::new)
            });
            (mapping, symbols.clone())
        };
        Process { mappings: mappings.into_iter().map(with_symbols).collect() }
    }
}

impl<'a> Process<'a> {
    /// An address in each of the thread's frames, the innermost first.
    pub fn unwind(&self, thread: &Thread) -> Vec<u64> {
        backtrace::unwind(thread, |address| self.locate(address))
    }

    /// The functions at `address`, the innermost first.
    pub fn frames(&self, address: u64) -> Vec<NamedFrame> {
        let path = self.mapping_at(address).map(|(mapping, _)| &mapping.path);
        let file = path.and_then(|path| Some(path.file_name()?.to_string_lossy().into_owned()));
        let frames = match self.locate(address) {
            Some((symbols, own_address)) => symbols.frames(own_address),
            None => vec![Frame { address, function: None, location: None }],
        };
        let named = |frame| NamedFrame { frame: Frame { address, ..frame }, file: file.clone() };
        frames.into_iter().map(named).collect()
    }

    /// The path of its executable, which Linux puts below the libraries.
    pub fn program(&self) -> Option<&PathBuf> {
        self.mappings.iter().map(|(mapping, _)| &mapping.path).find(|path| path.is_absolute())
    }

    /// The file that has `address`, and the address that the file itself gives that code.
    fn locate(&self, address: u64) -> Option<(&Symbols<'a>, u64)> {
        let (mapping, symbols) = self.mapping_at(address)?;
        let symbols = symbols.as_deref()?;
        let offset = address - mapping.addresses.start + mapping.offset;
        Some((symbols, symbols.own_address(address, offset)?))
    }

    fn mapping_at(&self, address: u64) -> Option<&(Mapping, Option<Rc<Symbols<'a>>>)> {
        self.mappings.iter().find(|(mapping, _)| mapping.addresses.contains(&address))
    }
}
