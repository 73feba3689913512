//! The makers' own tarballs of Linux and glibc, for a host whose apt has none.
//!
//! Each hash is in two independent published records: Buildroot's and a second project's for Linux,
//! and crosstool-NG's and LibreELEC's for glibc. For glibc 2.44 they are Ubuntu's and Oreon's.

use anyhow::{Context, Result};
use ukl_manifest::Origin;

const LINUX: (&str, &str) =
    ("6.12.117", "74e99aa5e60e242e0a165fed8cb2ea0d054bf7a401f01861d403d75733456613");

/// Every series that the overlay is for, oldest first.
const GLIBC: [(&str, &str); 9] = [
    ("2.36", "1c959fea240906226062cb4b1e7ebce71a9f0e3c0836c09e7e3423d434fcfe75"),
    ("2.37", "2257eff111a1815d74f46856daaf40b019c1e553156c69d48ba0cbfc1bb91a43"),
    ("2.38", "fb82998998b2b29965467bc1b69d152e9c307d2cf301c9eafb4555b770ef3fd2"),
    ("2.39", "f77bd47cf8170c57365ae7bf86696c118adb3b120d3259c64c502d3dc1e2d926"),
    ("2.40", "19a890175e9263d748f627993de6f4b1af9cd21e03f080e4bfb3a1fac10205a2"),
    ("2.41", "a5a26b22f545d6b7d7b3dd828e11e428f24f4fac43c934fb071b6a7d0828e901"),
    ("2.42", "d1775e32e4628e64ef930f435b67bb63af7599acb6be2b335b9f19f16509f17f"),
    ("2.43", "d9c86c6b5dbddb43a3e08270c5844fc5177d19442cf5b8df4be7c07cd5fa3831"),
    ("2.44", "37f600f2bef3c5e8300147059568b2a2e40a7ad6ccc65ce942556d49429cc667"),
];

pub fn linux() -> Origin {
    let (release, sha256) = LINUX;
    let url = format!("https://cdn.kernel.org/pub/linux/kernel/v6.x/linux-{release}.tar.xz");
    Origin::Url { url, sha256: sha256.into() }
}

/// It is an error to ask for a `series` that is not supported.
pub fn glibc(series: &str) -> Result<Origin> {
    let (_, sha256) = GLIBC.into_iter().find(|(known, _)| *known == series).with_context(|| {
        let (oldest, newest) = (GLIBC[0].0, GLIBC[GLIBC.len() - 1].0);
        format!("glibc {series} is not supported: this needs glibc {oldest} to {newest}")
    })?;
    let url = format!("https://ftp.gnu.org/pub/gnu/glibc/glibc-{series}.tar.xz");
    Ok(Origin::Url { url, sha256: sha256.into() })
}
