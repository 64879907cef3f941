use trawl_options::declarations;

#[test]
fn the_reference_page_lists_exactly_what_is_declared() {
    let page = include_str!("../../../docs/options.md");
    let documented: Vec<_> = page
        .lines()
        .filter(|line| line.starts_with("| `"))
        .collect();
    let declared: Vec<_> = declarations()
        .map(|option| {
            let (key, default, help) = (option.key, option.default, option.help);
            let (allowed, levels) = (option.allowed(), option.level_names());
            format!("| `{key}` | {allowed} | {default} | {levels} | {help} |")
        })
        .collect();
    assert!(
        documented == declared,
        "the rows should be:\n{}",
        declared.join("\n")
    );
}
