//! Hiding the parts of a URL that can carry a secret.
//!
//! This works on the text, not on a parsed URL: the ones that reach error messages are often
//! those that do not parse, and parsing would respell the path.

/// The schemes of paths in Azure's Blob service.
pub const AZURE_SCHEMES: [&str; 6] = ["az", "azure", "abfs", "abfss", "wasb", "wasbs"];

const AUTHORITY_END: [char; 3] = ['/', '?', '#'];

/// Replaces the user info and the query of a URL with `***`. Other text is unchanged, so this can
/// be given a local path, or a message with URLs in it.
///
/// Outside HTTP a `?` is also a glob, so there it starts a query only when `name=` follows.
pub fn redact_url(url: &str) -> String {
    let mut shown = String::with_capacity(url.len());
    let mut rest = url;
    while let Some((before, after)) = rest.split_once("://") {
        let lead = before.trim_end_matches(|c: char| c.is_ascii_alphanumeric());
        let scheme = before[lead.len()..].to_ascii_lowercase();
        let is_whole_text = shown.is_empty() && lead.is_empty();
        shown.extend([before, "://"]);
        rest = after;
        if scheme == "file" {
            continue;
        }
        if let Some(end) = user_info_end(rest).filter(|&end| !is_container(&scheme, &rest[..end])) {
            shown.push_str("***");
            rest = &rest[end..];
        }
        if let Some(start) = query_start(rest, scheme.starts_with("http")) {
            let (location, query) = rest.split_at(start);
            shown.extend([location, "***"]);
            rest = if is_whole_text { "" } else { after_word(query) };
        }
    }
    shown + rest
}

/// What stands before the `@` of an Azure path is its container. No key or signature fits that name.
fn is_container(scheme: &str, user_info: &str) -> bool {
    let in_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '$');
    AZURE_SCHEMES.contains(&scheme) && user_info.len() <= 63 && user_info.chars().all(in_name)
}

/// The position of the `@` that ends the user info, in the text after `://`.
fn user_info_end(text: &str) -> Option<usize> {
    let authority = text.split(AUTHORITY_END).next()?;
    let after_ipv6 = authority.strip_prefix('[').and_then(|a| a.split_once(']'));
    let host_and_port = after_ipv6.map_or(authority, |(_, port)| port);
    // A password is often pasted unescaped, and S3's contain slashes: what follows the colon is
    // then no port, and the user info runs on past the apparent end of the authority.
    let has_password = host_and_port
        .split_once(':')
        .is_some_and(|(_, port)| port.parse::<u16>().is_err() && !port.contains(' '));
    if !has_password && !authority.contains('@') {
        return None;
    }
    let first = text.find('@')?;
    let last = text[first..].split(AUTHORITY_END).next()?.rfind('@')?;
    Some(first + last)
}

/// The position just after the `?` that starts the query, looking no further than the next URL.
fn query_start(text: &str, is_http: bool) -> Option<usize> {
    let this_url = text.split("://").next()?;
    let mut starts = this_url.match_indices('?').map(|(at, _)| at + 1);
    starts.find(|&start| {
        let query = &text[start..];
        if is_http {
            query.starts_with(|c: char| !c.is_whitespace())
        } else {
            query
                .split('/')
                .next()
                .is_some_and(|part| part.contains('='))
        }
    })
}

/// What follows the first word, including the punctuation that closes it.
fn after_word(text: &str) -> &str {
    let word = text.split(char::is_whitespace).next().unwrap_or(text);
    &text[word.trim_end_matches([')', '\'', '"', '`', ',', ':']).len()..]
}
