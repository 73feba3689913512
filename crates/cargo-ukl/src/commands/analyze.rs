//! `analyze`.

use std::fmt::Write;

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use ukl_build::calls::{Calls, name};
use ukl_elf::sites::{Analysis, Site};
use ukl_host::Cache;

use crate::app::AppArgs;
use crate::{Global, Ui};

#[derive(Args, Debug)]
pub struct Analyze {
    /// Print every site, as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    app: AppArgs,
}

impl Analyze {
    pub fn run(self, global: &Global, ui: &Ui) -> Result<()> {
        let cache = Cache::open(ui)?;
        let mut target = self.app.find(&cache)?;
        let (tools, app) = (target.tools(), target.app()?);
        let program = match &app.prebuilt {
            Some(finished) => finished.program.clone(),
            None => {
                global.require(ui, &tools).and_then(|()| global.builder(&cache)?.compile(app))?
            }
        };
        let calls = Calls::of(&app.contents(program)?)?;
        crate::ui::output(&if self.json { format!("{:#}\n", json(&calls)) } else { text(&calls)? })
    }
}

fn json(calls: &Calls) -> Value {
    let site = |site: &Site| {
        json!({
            "address": site.address,
            "numbers": site.numbers,
            "unknown": site.unknown,
            "rewritten": site.obstacle.is_none(),
            "obstacle": site.obstacle.map(|it| it.to_string()),
        })
    };
    let files = calls.0.iter().map(
        |(path, Analysis { sites, passed })| json!({ "path": path, "passed": passed, "sites": Value::from_iter(sites.iter().map(site)) }),
    );
    let unknown = calls.sites().filter(|site| site.unknown).count();
    json!({ "version": 1, "calls": calls.names(), "unknown": unknown, "files": Value::from_iter(files) })
}

fn text(calls: &Calls) -> Result<String> {
    let mut text = String::new();
    for (path, Analysis { sites, .. }) in &calls.0 {
        let kept = sites.iter().filter(|site| site.obstacle.is_some()).count();
        let (total, unknown) = (sites.len(), sites.iter().filter(|site| site.unknown).count());
        writeln!(
            text,
            "{path}: {total} sites, {} rewritten, {kept} kept, {unknown} unknown",
            total - kept
        )?;
        for site in sites.iter().filter(|site| site.unknown || site.obstacle.is_some()) {
            let known = site.numbers.iter().map(|&number| name(number));
            let names: Vec<_> = known.chain(site.unknown.then(|| "unknown".into())).collect();
            let kept = site.obstacle.map(|why| format!(" (kept: {why})")).unwrap_or_default();
            writeln!(text, "  {:#x}: {}{kept}", site.address, names.join(" "))?;
        }
    }
    let names = Vec::from_iter(calls.names());
    writeln!(text, "{} calls: {}", names.len(), names.join(" "))?;
    Ok(text)
}
