//! The names of the files in a bundle.

/// The [`Bundle`](crate::Bundle), as JSON.
pub const DESCRIPTION: &str = ukl_host::files::BUNDLE_MARKER;
/// The kernel.
pub const VMLINUX: &str = "vmlinux";
/// The kernel's configuration.
pub const CONFIG: &str = "config";
/// The application, with its debug information.
pub const DEBUG_EXECUTABLE: &str = "app.debug";

/// The listing of the files that go into the guest's memory.
pub const LISTING: &str = "files.json";
/// The folder of their contents.
pub const ROOT: &str = "root";
/// The guest's first process, in that folder.
pub const INIT: &str = "init";
/// The folder for those whose paths are too long, or are not UTF-8.
pub const UNNAMED: &str = "unnamed";

/// A root on disk.
pub const ROOT_IMAGE: &str = "root.squashfs";
/// The listing of that image.
pub const ROOT_LISTING: &str = "root.json";
/// The files of that root that were changed for ring 0.
pub const CODE_IMAGE: &str = "code.squashfs";
/// In format 1, a container image's files.
pub const LAYER: &str = "layer.tar";

/// All that a bundle's folder may hold.
pub const ALL: [&str; 11] = [
    DESCRIPTION,
    VMLINUX,
    CONFIG,
    DEBUG_EXECUTABLE,
    LISTING,
    ROOT,
    UNNAMED,
    ROOT_IMAGE,
    ROOT_LISTING,
    CODE_IMAGE,
    LAYER,
];
