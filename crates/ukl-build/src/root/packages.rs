//! A root of Debian's packages. mmdebstrap installs them, with no privilege.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use ukl_bundle::Accounts;
use ukl_host::cache::Scratch;
use ukl_host::process::{command, output};
use ukl_host::tools::{self, Tool, tool};
use ukl_host::{Cache, Job, Key, files};
use ukl_image::{Config, Spool, Tree, squashfs};
use ukl_manifest::Package;

use super::{Root, tmpfiles, write};
use crate::recipe;
use crate::sources::apt_sources::{self, Wanted};

/// What programs expect of a system, though their packages do not depend on it.
const ALWAYS: [&str; 4] = ["ca-certificates", "locales-all", "netbase", "tzdata"];

/// What installing packages needs. Without root, mmdebstrap uses a user namespace where the host allows one, and otherwise fakechroot.
pub const TOOLS: &[Tool] = &[
    tool("mmdebstrap", "mmdebstrap"),
    tool("newuidmap", "uidmap"),
    tool("fakechroot", "fakechroot"),
    tool("fakeroot", "fakeroot"),
];

/// The host's own settings for apt, which may hold passwords.
const HOST_SETTINGS: [&str; 3] =
    ["/etc/apt/apt.conf.d/99mmdebstrap", "/etc/apt/sources.list", "/etc/apt/sources.list.d"];

impl Root {
    /// That of `packages` and all that they depend on, from the host's own release.
    pub(crate) fn of_packages(packages: &[Package], cache: &Cache) -> Result<Self> {
        let mut names: Vec<_> = packages.iter().map(Package::to_string).collect();
        let title = format!("Installing {}", names.join(", "));
        names.extend(ALWAYS.map(String::from));
        names.sort();
        names.dedup();

        let release = apt_sources::codename();
        let key = Key::default().with(&release).with(names.join(","));
        let dir = recipe::PACKAGE_ROOT.entry(cache, key, &title, |job, out| {
            tools::find("apt-get").context("packages come from apt, which this host lacks")?;
            cache.require_network("each package")?;
            tools::require(&[TOOLS, squashfs::TOOLS].concat())?;
            let work = Scratch::new(out.join("work"))?;
            let archive = work.path().join("root.tar");
            install(job, &names, &archive)?;

            let mut tree = Tree::default();
            tree.apply(File::open(&archive)?, &mut Spool::new_in(out, Spool::IMAGE_LIMIT)?)?;
            drop(work);
            for path in HOST_SETTINGS {
                tree.remove(path.as_ref())?;
            }
            let accounts = accounts_of(&tree);
            tmpfiles::create_folders(&mut tree, &accounts)?;
            write(tree, Config::default(), out)
        })?;
        Ok(Self { dir })
    }
}

/// The users and groups of a root, or else those that init will give it.
pub(crate) fn accounts_of(tree: &Tree) -> Accounts {
    let text =
        |path: &str| Some(String::from_utf8_lossy(&tree.read(path.as_ref()).ok()?).into_owned());
    let Accounts { passwd, group } = Accounts::default();
    Accounts {
        passwd: text("/etc/passwd").unwrap_or(passwd),
        group: text("/etc/group").unwrap_or(group),
    }
}

/// Makes the tar file `archive`, of a root that has the packages `names`.
pub fn install(job: &Job, names: &[String], archive: &Path) -> Result<()> {
    let work = Scratch::new(archive.with_extension("settings"))?;
    let sources = apt_sources::write(&work.path().join("sources"), Wanted::Binaries)?;
    // It reads none of the host's settings for apt, so it is told of proxies and the like.
    let settings = work.path().join("apt.conf");
    let mut apt_config = command("apt-config");
    files::write(
        &settings,
        output(apt_config.args(["dump", "--no-empty", "Acquire::http", "Acquire::https"]))?,
    )?;

    let mut mmdebstrap = command(tools::locate("mmdebstrap")?);
    mmdebstrap.args(["--variant=essential", "--format=tar", "--verbose"]);
    mmdebstrap.arg(format!("--include={}", names.join(",")));
    mmdebstrap
        .arg(format!("--aptopt={}", settings.display()))
        .arg("--aptopt=Acquire::Retries \"3\"");
    mmdebstrap.arg(apt_sources::codename()).arg(archive).args(sources);
    // This is how the failures that apt reports are found in the log.
    let as_error = |line: String| {
        Some(line.strip_prefix("E: ").map_or(line.clone(), |why| format!("error: {why}")))
    };
    job.run_reading(&mut mmdebstrap, as_error)
}
