//! The application's user, whom programs expect to find in /etc/passwd.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::chown;

use anyhow::{Context, Result};
use rustix::process::Gid;
use ukl_protocol::Boot;

const PASSWD: &str = "/etc/passwd";
const GROUP: &str = "/etc/group";

// The fields of a line in those files. Only the first has a home.
const NUMBER: usize = 2;
const HOME: usize = 5;

/// Whom the application runs as.
#[derive(Clone)]
pub struct User {
    pub id: u32,
    pub group: u32,
    /// The supplementary groups.
    pub groups: Vec<Gid>,
    pub home: String,
}

impl User {
    /// The user that `boot` names, if any. One that the guest does not know gets an account.
    pub fn of(boot: &Boot) -> Result<Option<Self>> {
        let Some((id, group)) = boot.user else { return Ok(None) };
        if fields_of(GROUP, group)?.is_none() {
            append(GROUP, &format!("group{group}:x:{group}:"))?;
        }
        let home = match fields_of(PASSWD, id)? {
            Some(fields) => fields.into_iter().nth(HOME).unwrap_or_else(|| "/".into()),
            None => create_account(id, group)?,
        };
        let groups = boot.groups.iter().copied().map(Gid::from_raw).collect();
        Ok(Some(Self { id, group, groups, home }))
    }
}

/// Returns its home.
fn create_account(id: u32, group: u32) -> Result<String> {
    let home = format!("/home/user{id}");
    append(PASSWD, &format!("user{id}:x:{id}:{group}::{home}:/bin/sh"))?;
    let created = fs::create_dir_all(&home).and_then(|()| chown(&home, Some(id), Some(group)));
    created.with_context(|| format!("cannot create {home}"))?;
    Ok(home)
}

/// The line of the file `table` that has this number.
fn fields_of(table: &'static str, number: u32) -> Result<Option<Vec<String>>> {
    let text = fs::read(table).context(table)?;
    let has_number = |line: &&str| line.split(':').nth(NUMBER) == Some(&number.to_string());
    let text = String::from_utf8_lossy(&text);
    Ok(text.lines().find(has_number).map(|line| line.split(':').map(String::from).collect()))
}

fn append(table: &'static str, line: &str) -> Result<()> {
    let old = fs::read(table).context(table)?;
    let separator = if old.is_empty() || old.ends_with(b"\n") { "" } else { "\n" };
    let mut file = File::options().append(true).open(table).context(table)?;
    writeln!(file, "{separator}{line}").context(table)
}
