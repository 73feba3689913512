//! Files of variables, in the format of `docker run --env-file`.
//!
//! A line is `NAME=VALUE`, a `NAME` whose value is the host's, a `#` comment, or blank. A value is
//! the rest of its line, with any quotes, spaces and `#`.

use std::env;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ukl_host::files;

use crate::Text;

/// The variables that the file at `path` sets, in order.
pub fn read(path: &Path) -> Result<Vec<(Text, Text)>> {
    let text = files::read_text(path)?;
    let mut variables = Vec::new();
    for (index, line) in text.trim_start_matches('\u{feff}').lines().enumerate() {
        // The line itself is never quoted, because it may hold a secret.
        let place = || format!("cannot use line {} of {}", index + 1, path.display());
        variables.extend(variable(line).with_context(place)?);
    }
    Ok(variables)
}

/// The variable that `line` sets, if any.
fn variable(line: &str) -> Result<Option<(Text, Text)>> {
    let line = line.trim_start();
    if line.is_empty() || line.starts_with('#') {
        return Ok(None);
    }
    ensure!(!line.contains('\0'), "it has a NUL byte; save the file as UTF-8");

    let (name, own_value) = match line.split_once('=') {
        Some((name, value)) => (name, Some(value.into())),
        None => (line, None),
    };
    ensure!(!name.is_empty(), "it has no name before the `=`");
    ensure!(
        !name.contains([' ', '\t']),
        "the name has white space; write NAME=VALUE, with no `export` and no space before the `=`"
    );
    let value = own_value.or_else(|| env::var_os(name));
    Ok(value.map(|value| (name.into(), value.into())))
}
