//! The file in which urunc passes a container's variables, user and working directory.
//!
//! It is made of sections, each between two marker lines:
//!
//! ```text
//! UES
//! KEY=VALUE
//! UEE
//! UCS
//! UID:1000
//! GID:1000
//! WD:/data
//! UCE
//! ```

use anyhow::{Context, Result, bail};
use ukl_protocol::{Boot, Bytes};

use crate::bytes::os_str;

/// The variable, from the kernel's command line, that has the file's path.
pub const PATH_VARIABLE: &[u8] = b"URUNIT_CONFIG";

/// Puts the settings of the file `text` over those of `boot`.
pub fn apply(boot: &mut Boot, text: &[u8]) -> Result<()> {
    let mut lines = text.split(|&byte| byte == b'\n');
    while let Some(line) = lines.next() {
        match line {
            b"UES" => boot.env.extend(variables(&section(&mut lines, "UEE")?)?),
            b"UCS" => apply_process(boot, &section(&mut lines, "UCE")?)?,
            b"UBS" => refuse_volumes(&section(&mut lines, "UBE")?)?,
            // A later urunc may have more sections.
            _ => {}
        }
    }
    Ok(())
}

/// Takes the lines before the marker `end`, and the marker.
fn section<'a>(lines: impl Iterator<Item = &'a [u8]>, end: &str) -> Result<Vec<&'a [u8]>> {
    let mut taken = Vec::new();
    for line in lines {
        if line == end.as_bytes() {
            return Ok(taken);
        }
        taken.push(line);
    }
    bail!("the line {end} is missing")
}

/// urunc does not escape a newline, so a line that names no variable continues the last one.
fn variables(lines: &[&[u8]]) -> Result<Vec<(Bytes, Bytes)>> {
    let mut variables: Vec<(Bytes, Bytes)> = Vec::new();
    for &line in lines {
        match (split_at_first(line, b'='), variables.last_mut()) {
            (Some((key, value)), _) if !key.is_empty() => {
                variables.push((key.into(), value.into()));
            }
            (_, Some((_, value))) => {
                value.push(b'\n');
                value.extend(line);
            }
            (_, None) => bail!("`{}` is not KEY=VALUE", os_str(line).display()),
        }
    }
    Ok(variables)
}

fn apply_process(boot: &mut Boot, lines: &[&[u8]]) -> Result<()> {
    const ROOT: (u32, u32) = (0, 0);
    let (mut user, mut group) = boot.user.unwrap_or(ROOT);
    for line in lines {
        match split_at_first(line, b':') {
            Some((b"UID", value)) => user = id(value).context("UID")?,
            Some((b"GID", value)) => group = id(value).context("GID")?,
            Some((b"WD", value)) if !value.is_empty() => boot.workdir = value.into(),
            _ => {}
        }
    }
    if boot.user != Some((user, group)) {
        boot.groups.clear();
    }
    boot.user = Some((user, group)).filter(|&ids| ids != ROOT);
    Ok(())
}

/// Without its volume, the application would write to memory and lose its data.
fn refuse_volumes(lines: &[&[u8]]) -> Result<()> {
    match lines.iter().find_map(|line| line.strip_prefix(b"MP:")) {
        Some(target) => bail!("cannot mount urunc's volume on {}", os_str(target).display()),
        None => Ok(()),
    }
}

fn id(text: &[u8]) -> Result<u32> {
    let text = String::from_utf8_lossy(text);
    // To the kernel, the highest number means "leave it as it is".
    let id = text.parse().ok().filter(|&id| id != u32::MAX);
    id.with_context(|| format!("`{text}` is not an id"))
}

fn split_at_first(line: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let index = line.iter().position(|&byte| byte == separator)?;
    Some((&line[..index], &line[index + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn applied(text: &str) -> Result<Boot> {
        let mut boot = Boot { user: Some((5, 5)), workdir: "/data".into(), ..Boot::default() };
        apply(&mut boot, text.as_bytes())?;
        Ok(boot)
    }

    #[test]
    fn the_variables_user_and_folder_are_taken() {
        let text = "UES\nA=b=c d\nLINES=one\n\nUCS\nEMPTY=\nUEE\n\
                    UCS\nUID:1000\nGID:2000\nWD:/a b:c\nUCE\nUBS\nUBE\nUXS\nUID:7\nUXE\n";
        let boot = applied(text).unwrap();
        let expected = [("A", "b=c d"), ("LINES", "one\n\nUCS"), ("EMPTY", "")];
        assert_eq!(boot.env, expected.map(|(key, value)| (key.into(), value.into())));
        assert_eq!(boot.user, Some((1000, 2000)));
        assert_eq!(boot.workdir, b"/a b:c");
    }

    #[test]
    fn root_replaces_the_image_s_user_but_no_folder_keeps_the_image_s() {
        let boot = applied("UES\nUEE\nUCS\nUID:0\nGID:0\nWD:\nUCE\n").unwrap();
        assert_eq!(boot.user, None);
        assert_eq!(boot.workdir, b"/data");
    }

    #[test]
    fn what_cannot_be_followed_is_named() {
        let error = |text| format!("{:#}", applied(text).unwrap_err());
        assert_eq!(error("UES\nA=b\n"), "the line UEE is missing");
        assert_eq!(error("UES\nword\nUEE\n"), "`word` is not KEY=VALUE");
        assert_eq!(error("UCS\nUID:nobody\nUCE\n"), "UID: `nobody` is not an id");
        assert_eq!(error("UCS\nGID:4294967295\nUCE\n"), "GID: `4294967295` is not an id");
        assert_eq!(error("UBS\nID:v\nMP:/data\nUBE\n"), "cannot mount urunc's volume on /data");
    }
}
