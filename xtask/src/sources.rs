//! Handing the user's choice of sources on to another process.

use std::path::absolute;
use std::process::Command;

use anyhow::Result;
use cargo_ukl::Global;
use ukl_manifest::Origin;

/// Makes `child` build from the sources that the user has named, if any.
pub fn pass_sources(child: &mut Command, global: &Global) -> Result<()> {
    if let Some(list) = &global.reviewed {
        child.env("UKL_REVIEWED", absolute(list)?);
    }
    child.envs(global.mirror.iter().map(|mirror| ("UKL_MIRROR", mirror)));
    pass_source(child, "UKL_LINUX_SOURCE", global.linux_source.as_ref())?;
    pass_source(child, "UKL_GLIBC_SOURCE", global.glibc_source.as_ref())
}

fn pass_source(child: &mut Command, variable: &str, origin: Option<&Origin>) -> Result<()> {
    let value = match origin {
        Some(Origin::Path(path)) => absolute(path)?.into_os_string(),
        Some(Origin::Url { url, sha256 }) => format!("{url}#sha256={sha256}").into(),
        _ => return Ok(()),
    };
    child.env(variable, value);
    Ok(())
}
