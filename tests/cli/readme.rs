use crate::sandbox::{Sandbox, succeeded};

#[test]
fn the_readmes_query_prints_what_the_readme_shows() {
    let (_, rest) = include_str!("../../README.md")
        .split_once("$ cargo run -- \"")
        .unwrap();
    let (sql, rest) = rest.split_once("\"\n").unwrap();
    let (shown, _) = rest.split_once("```").unwrap();
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&["--format", "table", sql]);
    assert_eq!(
        succeeded(
            command
                .current_dir(env!("CARGO_MANIFEST_DIR"))
                .output()
                .unwrap()
        ),
        shown
    );
}
