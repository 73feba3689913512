//! Building another project's tests with ukl's compilers.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use ukl_build::Builder;
use ukl_build::sources::Fetched;
use ukl_host::cache::Scratch;
use ukl_host::process::{isolated, make_jobs};
use ukl_host::{files, interrupt};

use crate::checkout;

/// Another project's tests, and how to build them.
pub struct Suite {
    /// guest/NAME.mk builds it.
    pub name: &'static str,
    pub source: Fetched,
    /// Where make runs, within the source.
    pub folder: &'static str,
    /// The sample has one test in this many.
    pub sample_stride: u8,
}

impl Suite {
    /// The cache entry with the executables of all its tests, or of its `sample`.
    pub fn build(&self, builder: &Builder, sample: bool) -> Result<PathBuf> {
        let makefile = checkout(&format!("xtask/guest/{}.mk", self.name));
        let ring_check = checkout("xtask/guest/ring.c");
        let stride = if sample { self.sample_stride } else { 1 };
        let toolchain = builder.toolchain()?;
        let key = toolchain.key.clone().with(&self.source.id).with([stride]);
        let key = key.with(include_str!("outside.rs"));
        let key = key.with_content(&makefile)?.with_content(&ring_check)?;

        let title = format!("Building the {} suite", self.name);
        builder.cache().entry("suite", key, &title, |job, out| {
            let work = Scratch::new(out.join("work"))?;
            let tree = work.path().join("source");
            self.source.unpack(job, &tree)?;
            // The checkout's path may have characters that make cannot take.
            let ring_check_copy = work.path().join("ring.c");
            files::copy(&ring_check, &ring_check_copy)?;

            let mut make = isolated("make");
            make.args(["-ks", &make_jobs(), &format!("EVERY={stride}"), "-f"]).arg(&makefile);
            make.arg(format!("CC={}", toolchain.cc().display()));
            make.arg(format!("OUT={}", out.display()));
            make.arg(format!("RING={}", ring_check_copy.display()));
            // Some tests never build, so make always fails. The count below shows how many did.
            let _ = job.run(make.current_dir(tree.join(self.folder)));
            interrupt::check()?;

            drop(work);
            let log = job.log_path().display();
            ensure!(files::list(out)?.len() >= 10, "too few tests built; the log is {log}");
            Ok(())
        })
    }
}
