//! What can be taken from Debian's own build of the same source, in place of compiling it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use ukl_elf::objects;
use ukl_host::process::command;
use ukl_host::{Job, files};

use crate::sources::unpack_deb;

/// These hold the name of the release or of a system folder, such as where `dlopen` looks. They are
/// compiled, so that a program finds the same files whichever way its glibc was built.
const WITH_RELEASE_OR_PATH: [&str; 7] = [
    "dl-close.o",
    "dl-deps.o",
    "dl-load.o",
    "gconv_cache.o",
    "gconv_conf.o",
    "sysconf.o",
    "version.o",
];

/// Debian's `libc6-dev`, unpacked.
pub(super) struct Package {
    libraries: PathBuf,
    /// The folder with the members of its libc.a.
    members: PathBuf,
}

impl Package {
    pub fn unpack(job: &Job, deb: &Path, to: &Path) -> Result<Self> {
        unpack_deb(job, deb, to)?;
        let libraries = to.join("usr/lib/x86_64-linux-gnu");
        let members = to.join("members");
        files::create_dir(&members)?;
        job.run(command("ar").arg("x").arg(libraries.join("libc.a")).current_dir(&members))?;
        Ok(Self { libraries, members })
    }

    /// Copies its math libraries to `lib`.
    pub fn copy_math(&self, series: &str, lib: &Path) -> Result<()> {
        // Its libm.a is a linker script that names these two.
        files::copy(&self.libraries.join(format!("libm-{series}.a")), &lib.join("libm.a"))?;
        files::copy(&self.libraries.join("libmvec.a"), &lib.join("libmvec.a"))
    }

    /// Whether its libc.a has a member with the name and the code of the file `object`.
    pub fn has_same_code(&self, object: &Path) -> Result<bool> {
        let member = self.members.join(object.file_name().unwrap_or_default());
        if !member.exists() {
            return Ok(false);
        }
        let (ours, theirs) = (files::read(object)?, files::read(&member)?);
        Ok(objects::code(&ours)? == objects::code(&theirs)?)
    }

    /// Copies to `folder` the members of its libc.a that are right as they are. The baseline gets
    /// no more of them than ring 0, so that each member has the same options in both.
    pub fn copy_members(&self, folder: &Path) -> Result<()> {
        for name in files::list(&self.members)? {
            let object = files::read(&self.members.join(&name))?;
            let is_listed = WITH_RELEASE_OR_PATH.iter().any(|member| name == Path::new(member));
            if !is_listed && !objects::assumes_ring3(&object)? {
                files::write(&folder.join(name), object)?;
            }
        }
        Ok(())
    }
}
