//! `ps`.

use std::fmt::Write;

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use ukl_bundle::state::{Phase, State};
use ukl_guest::Name;

use crate::{Ui, ui};

/// The format of the JSON. Adding a key does not change it.
const VERSION: u32 = 1;

#[derive(Args, Debug)]
pub struct Ps {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Ps {
    pub fn run(self, ui: &Ui) -> Result<()> {
        let mut guests = Vec::new();
        for name in Name::all()? {
            match name.state() {
                Ok(state) => guests.push((name, state)),
                Err(error) => ui.note(&format!("warning: {error:#}")),
            }
        }
        if !self.json {
            return ui::output(&table(&guests)?);
        }
        let guests: Vec<_> = guests.iter().map(|(name, state)| as_json(name, state)).collect();
        ui::output(&format!("{:#}\n", json!({ "version": VERSION, "guests": guests })))
    }
}

fn table(guests: &[(Name, State)]) -> Result<String> {
    let mut text = String::new();
    let mut row = |[name, status, app, mode, restarts, rest]: [&str; 6]| {
        writeln!(text, "{name:<16} {status:<11} {app:<16} {mode:<9} {restarts:<8} {rest}")
    };
    row(["NAME", "STATUS", "APP", "MODE", "RESTARTS", "PORTS"])?;
    for (name, state) in guests {
        let ports = state.ports.iter().map(ToString::to_string);
        row([
            &name.to_string(),
            &state.phase.to_string(),
            &state.app,
            state.mode.name(),
            &state.restarts.to_string(),
            &Vec::from_iter(ports.chain(remark(state))).join(" "),
        ])?;
    }
    Ok(text)
}

/// What only a root on disk has to tell. It comes last, where scripts expect no column.
fn remark(state: &State) -> Option<String> {
    let mut parts = Vec::new();
    if state.phase == Phase::Running && state.program.is_some() {
        parts.push(format!("{} in ring 0", state.in_ring0().unwrap_or("nothing")));
    }
    parts.extend(state.health.map(|health| health.name().to_owned()));
    (!parts.is_empty()).then(|| format!("({})", parts.join(", ")))
}

fn as_json(name: &Name, state: &State) -> Value {
    let (status, exit_status) = match state.phase {
        Phase::Exited(status) => ("exited".into(), Some(status)),
        phase => (phase.to_string(), None),
    };
    json!({
        "name": name,
        "status": status,
        "exit_status": exit_status,
        "app": state.app,
        "mode": state.mode,
        "restarts": state.restarts,
        "ring0": state.in_ring0(),
        "health": state.health,
        "ports": state.ports,
    })
}
