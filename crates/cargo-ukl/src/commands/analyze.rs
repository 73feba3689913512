//! `analyze`.

use std::fmt::Write;

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use ukl_build::calls::{Calls, name};
use ukl_elf::sites::{Analysis, Site};
use ukl_host::Cache;

use crate::flags::AppArgs;
use crate::target::Target;
use crate::{Global, Ui, ui};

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
        let mut target = Target::find(&self.app, global, ui, &cache)?;
        let tools = target.tools();
        let app = target.app()?;
        let program = match app.ready_program() {
            Some(program) => program.clone(),
            None => {
                global.require(ui, &tools)?;
                global.builder(&cache)?.compile(app)?
            }
        };
        let calls = Calls::of(&app.contents(program)?)?;
        let report = if self.json { format!("{:#}\n", json(&calls)) } else { text(&calls)? };
        ui::output(&report)
    }
}

fn json(calls: &Calls) -> Value {
    let mut files = Vec::new();
    for (path, Analysis { sites, passed }) in &calls.0 {
        let sites: Vec<_> = sites.iter().map(site_json).collect();
        files.push(json!({ "path": path, "passed": passed, "sites": sites }));
    }
    let unknown = calls.sites().filter(|site| site.unknown).count();
    json!({ "version": 1, "calls": calls.names(), "unknown": unknown, "files": files })
}

fn site_json(site: &Site) -> Value {
    json!({
        "address": site.address,
        "numbers": site.numbers,
        "unknown": site.unknown,
        "rewritten": site.obstacle.is_none(),
        "obstacle": site.obstacle.map(|obstacle| obstacle.to_string()),
    })
}

/// Each file's counts, with a line for each site that is unknown or was kept, and then every call.
fn text(calls: &Calls) -> Result<String> {
    let mut text = String::new();
    for (path, Analysis { sites, .. }) in &calls.0 {
        let total = sites.len();
        let kept = sites.iter().filter(|site| site.obstacle.is_some()).count();
        let rewritten = total - kept;
        let unknown = sites.iter().filter(|site| site.unknown).count();
        writeln!(
            text,
            "{path}: {total} sites, {rewritten} rewritten, {kept} kept, {unknown} unknown"
        )?;
        for site in sites.iter().filter(|site| site.unknown || site.obstacle.is_some()) {
            writeln!(text, "  {}", site_text(site))?;
        }
    }
    let names = Vec::from_iter(calls.names());
    writeln!(text, "{} calls: {}", names.len(), names.join(" "))?;
    Ok(text)
}

fn site_text(site: &Site) -> String {
    let mut names: Vec<_> = site.numbers.iter().map(|&number| name(number)).collect();
    if site.unknown {
        names.push("unknown".into());
    }
    let mut text = format!("{:#x}: {}", site.address, names.join(" "));
    if let Some(obstacle) = site.obstacle {
        text += &format!(" (kept: {obstacle})");
    }
    text
}
