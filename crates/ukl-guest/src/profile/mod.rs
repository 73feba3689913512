//! perf's samples, as stacks that run from the application into the kernel.

mod samples;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Result, ensure};
use inferno::flamegraph;
use typed_arena::Arena;
use ukl_bundle::Bundle;
use ukl_elf::backtrace::Symbols;
use ukl_host::files;
use ukl_protocol::{Frame, Reply};

use crate::code::{Library, NamedFrame, Process};
use crate::{Agent, Plan};

/// The mark by which a flame graph knows the kernel's frames.
const KERNEL_SUFFIX: &str = "_[k]";

/// How many samples each stack has. A stack is its functions, the outermost first, joined by `;`.
#[derive(Debug, Default)]
pub struct Profile(BTreeMap<String, u64>);

/// A sample's frames as addresses, the innermost first.
#[derive(PartialEq, Eq, Hash)]
struct Stack {
    kernel: Vec<u64>,
    /// None for a kernel thread. The first is the process's place in the list of them.
    user: Option<(usize, Vec<u64>)>,
}

impl Profile {
    /// Takes the samples of `agent`, on which sampling has begun, until the guest ends.
    pub fn record(mut agent: Agent, bundle: &Bundle, plan: &Plan) -> Result<Self> {
        let contents = Arena::new();
        let mut library = Library::new(bundle, plan, &contents)?;
        // The first stands for any process whose code is not known.
        let mut processes = vec![library.process(&[])];
        let mut places = HashMap::new();

        // Naming frames is slow, so it waits until each distinct stack has been counted.
        let mut counts = HashMap::<Stack, u64>::new();
        while let Some(frame) = agent.sampled() {
            match frame {
                Frame::Message(Reply::Maps { pid, lines }) if !lines.is_empty() => {
                    places.insert(pid, processes.len());
                    processes.push(library.process(&lines));
                }
                Frame::Data(_, records) => {
                    for sample in samples::parse(&records) {
                        let place = places.get(&sample.pid).copied().unwrap_or(0);
                        let user = sample
                            .user
                            .map(|state| (place, processes[place].unwind(&state.thread())));
                        *counts.entry(Stack { kernel: sample.kernel, user }).or_default() += 1;
                    }
                }
                _ => {}
            }
        }

        let kernel_file = files::read(&bundle.vmlinux())?;
        let kernel = Symbols::read(&kernel_file)?;
        let mut profile = Self::default();
        for (stack, count) in counts {
            let mut names = kernel_names(&kernel, &stack.kernel);
            match stack.user {
                Some((place, addresses)) => {
                    names.extend(process_names(&processes[place], &addresses))
                }
                None => names.push("[kernel threads]".into()),
            }
            let names: Vec<_> = names.iter().rev().map(|name| name.replace(';', ",")).collect();
            *profile.0.entry(names.join(";")).or_default() += count;
        }
        Ok(profile)
    }

    /// Writes the flame graph, and beside it the stacks as text. Returns the number of samples.
    pub fn save(&self, svg: &Path) -> Result<u64> {
        ensure!(!self.0.is_empty(), "there are no samples: the guest was idle, or ended too soon");
        let folded: String =
            self.0.iter().map(|(stack, count)| format!("{stack} {count}\n")).collect();

        let mut options = flamegraph::Options::default();
        // This palette colours kernel frames by their suffix.
        options.colors = "java".parse().map_err(anyhow::Error::msg)?;
        let mut graph = Vec::new();
        flamegraph::from_lines(&mut options, folded.lines(), &mut graph)?;

        files::write(&svg.with_extension("folded"), folded)?;
        files::write(svg, graph)?;
        Ok(self.0.values().sum())
    }
}

/// The functions at `addresses`, inlined ones too. A frame that has no name is left out.
fn kernel_names(kernel: &Symbols, addresses: &[u64]) -> Vec<String> {
    let frames = addresses.iter().flat_map(|&address| kernel.frames(address));
    frames.filter_map(|frame| Some(frame.function? + KERNEL_SUFFIX)).collect()
}

/// The same for a process, and last its program's name. Its file stands for a run of functions that
/// have lost their names.
fn process_names(process: &Process, addresses: &[u64]) -> Vec<String> {
    let frames = addresses.iter().flat_map(|&address| process.frames(address));
    let name_of = |named: NamedFrame| {
        named
            .frame
            .function
            .or(named.file.map(|file| format!("[{}]", file.trim_matches(['[', ']']))))
    };
    let mut names: Vec<_> = frames.filter_map(name_of).collect();
    names.dedup_by(|name, last| name == last && name.starts_with('['));

    let program = process.program().and_then(|path| path.file_name());
    names.push(program.map_or("[other code]".into(), |name| name.to_string_lossy().into_owned()));
    names
}
