//! `inspect`.

use std::fmt::Write;

use anyhow::Result;
use clap::Args;
use ukl_bundle::Bundle;
use ukl_host::Cache;

use crate::flags::AppArgs;
use crate::target::Target;
use crate::{Global, Ui, ui};

#[derive(Args, Debug)]
pub struct Inspect {
    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    app: AppArgs,
}

impl Inspect {
    pub fn run(self, global: &Global, ui: &Ui) -> Result<()> {
        let cache = Cache::open(ui)?;
        let target = Target::find(&self.app, global, ui, &cache)?;
        global.require(ui, &target.tools())?;
        let bundle = target.build(global, ui, &cache)?;
        let config = bundle.config()?;
        let options: Vec<_> = config.lines().filter(|line| line.starts_with("CONFIG_")).collect();
        if self.json {
            let mut json = serde_json::to_value(&bundle)?;
            json["config"] = options.into();
            return ui::output(&format!("{json:#}\n"));
        }
        ui::output(&text(&bundle, &options)?)
    }
}

fn text(bundle: &Bundle, kernel_options: &[&str]) -> Result<String> {
    let mut text = format!("{}, in {} mode\n", bundle.path, bundle.mode);

    writeln!(text, "\nVersions\n  linux: {}", bundle.linux)?;
    for (part, version) in &bundle.versions {
        writeln!(text, "  {part}: {version}")?;
    }

    writeln!(text, "\nPatches")?;
    for (name, hash) in &bundle.patches {
        writeln!(text, "  {hash}  {name}")?;
    }

    writeln!(text, "\nFiles")?;
    for (name, hash) in &bundle.sha256 {
        writeln!(text, "  {hash}  {}", name.display())?;
    }

    writeln!(text, "\nConfiguration")?;
    for option in &bundle.options {
        writeln!(text, "  option {option}")?;
    }
    for (part, reason) in bundle.specialized.iter().flatten() {
        writeln!(text, "  {part}: {reason}")?;
    }
    for option in kernel_options {
        writeln!(text, "  {option}")?;
    }
    Ok(text)
}
