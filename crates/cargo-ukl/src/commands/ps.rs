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
    let mut row = |[name, status, app, mode, restarts, ring0, health, ports]: [&str; 8]| {
        writeln!(
            text,
            "{name:<16} {status:<11} {app:<16} {mode:<9} {restarts:<8} {ring0:<16} {health:<9} {ports}"
        )
    };
    row(["NAME", "STATUS", "APP", "MODE", "RESTARTS", "RING-0", "HEALTH", "PORTS"])?;
    for (name, state) in guests {
        let ports: Vec<_> = state.ports.iter().map(ToString::to_string).collect();
        row([
            &name.to_string(),
            &state.phase.to_string(),
            &state.app,
            state.mode.name(),
            &state.restarts.to_string(),
            state.in_ring0().unwrap_or("-"),
            state.health.map_or("-", |health| health.name()),
            &ports.join(" "),
        ])?;
    }
    Ok(text)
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
