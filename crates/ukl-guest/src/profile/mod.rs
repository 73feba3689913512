//! perf's samples, as stacks that run from the application into the kernel.

mod samples;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Result, ensure};
use inferno::flamegraph;
use ukl_bundle::Bundle;
use ukl_elf::backtrace::Symbols;
use ukl_host::files;

use crate::Agent;

/// The mark by which a flame graph knows the kernel's frames.
const KERNEL_SUFFIX: &str = "_[k]";

/// How many samples each stack has. A stack is its functions, the outermost first, joined by `;`.
#[derive(Debug, Default)]
pub struct Profile(BTreeMap<String, u64>);

/// A sample's frames as addresses, the innermost first.
#[derive(PartialEq, Eq, Hash)]
struct Stack {
    kernel: Vec<u64>,
    /// None for a kernel thread.
    user: Option<Vec<u64>>,
}

impl Profile {
    /// Takes the samples of `agent`, on which sampling has begun, until the guest ends.
    pub fn record(mut agent: Agent, bundle: &Bundle) -> Result<Self> {
        let application_file = files::read(&bundle.debug_executable())?;
        let application = Symbols::read(&application_file)?;
        let kernel_file = files::read(&bundle.vmlinux())?;
        let kernel = Symbols::read(&kernel_file)?;

        // Naming frames is slow, so it waits until each distinct stack has been counted.
        let mut counts = HashMap::<Stack, u64>::new();
        while let Some(records) = agent.perf_records() {
            for sample in samples::parse(&records) {
                let user = sample.user.map(|state| application.unwind(&state.thread()));
                *counts.entry(Stack { kernel: sample.kernel, user }).or_default() += 1;
            }
        }

        let mut profile = Self::default();
        for (stack, count) in counts {
            let user_frames = stack.user.as_deref().unwrap_or_default();
            let owner = if stack.user.is_none() {
                "[kernel threads]"
            } else if user_frames.iter().any(|&address| application.covers(address)) {
                &bundle.name
            } else {
                "[other code]"
            };
            let mut names = function_names(&kernel, &stack.kernel, KERNEL_SUFFIX);
            names.extend(function_names(&application, user_frames, ""));
            names.push(without_separator(owner));
            names.reverse();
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
fn function_names(symbols: &Symbols, addresses: &[u64], suffix: &str) -> Vec<String> {
    let frames = addresses.iter().flat_map(|&address| symbols.frames(address));
    frames.filter_map(|frame| Some(without_separator(&frame.function?) + suffix)).collect()
}

fn without_separator(name: &str) -> String {
    name.replace(';', ",")
}
