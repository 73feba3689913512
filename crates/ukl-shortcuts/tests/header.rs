//! The C header repeats parts of the kernel's, and must agree with it and with the library.

const OURS: &str = include_str!("../include/ukl-shortcuts.h");
const KERNELS: &str = include_str!("../../../kernel/include/uapi/linux/ukl.h");
const LIBRARY: &str = include_str!("../src/ffi.rs");

/// The fields of `struct ukl_counters`, in order.
fn counter_names(header: &str) -> Vec<&str> {
    let (_, rest) = header.split_once("struct ukl_counters {\n").unwrap();
    let (body, _) = rest.split_once("};").unwrap();
    let mut names = Vec::new();
    for line in body.lines() {
        let declaration = line.split(';').next().unwrap();
        names.push(declaration.rsplit(' ').next().unwrap());
    }
    names
}

/// The name and the value of each `#define` whose value is one word.
fn constants(header: &str) -> Vec<[&str; 2]> {
    let mut constants = Vec::new();
    for line in header.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        if let ["#define", name, value] = words[..] {
            constants.push([name, value]);
        }
    }
    constants
}

#[test]
fn the_counters_are_the_kernels() {
    assert_eq!(counter_names(OURS), counter_names(KERNELS));
    assert_eq!(counter_names(OURS).len() * 8, size_of::<ukl_sys::ukl_counters>());
}

#[test]
fn the_constants_are_the_kernels() {
    let ours = constants(OURS);
    let kernels = constants(KERNELS);
    assert!(ours.len() >= 7);
    for constant in ours {
        assert!(kernels.contains(&constant), "{constant:?}");
    }
}

#[test]
fn every_function_is_declared() {
    let definitions = LIBRARY.split("extern \"C\" fn ").skip(1);
    let names: Vec<_> =
        definitions.map(|definition| definition.split('(').next().unwrap()).collect();
    assert!(names.len() >= 14);
    for name in names {
        assert!(OURS.contains(&format!("{name}(")), "{name}");
    }
}
