//! `build`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use ukl_bundle::{Bundle, file_name};
use ukl_host::Cache;

use crate::flags::AppArgs;
use crate::target::Target;
use crate::{Global, Ui};

#[derive(Args, Debug)]
pub struct Build {
    /// Write vmlinux, and all else that `run DIR` needs, to this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    #[command(flatten)]
    app: AppArgs,
}

impl Build {
    /// Prints the path of `vmlinux`.
    pub fn run(self, global: &Global, ui: &Ui) -> Result<()> {
        let cache = Cache::open(ui)?;
        let target = Target::find(&self.app, global, ui, &cache)?;
        if let Some(out) = &self.out {
            Bundle::check_replaceable(out)?;
        }
        global.require(ui, &target.tools())?;

        let bundle = target.build(global, ui, &cache)?;
        let vmlinux = match &self.out {
            Some(out) => {
                bundle.copy_to(out)?;
                out.join(file_name::VMLINUX)
            }
            None => bundle.vmlinux(),
        };
        println!("{}", vmlinux.display());
        Ok(())
    }
}
