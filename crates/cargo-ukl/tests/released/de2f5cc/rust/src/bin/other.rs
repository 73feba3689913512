//! A second binary, so that the manifest's `bin` has a choice to make.

fn main() {
    panic!("the manifest names the binary `shortcuts`");
}
