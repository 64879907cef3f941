/// Below this, two words share so little that a suggestion would mislead.
const LEAST_SIMILARITY: f64 = 0.5;

/// The known word that `word` is most likely a misspelling of, ignoring case, if any is close.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    known
        .into_iter()
        .map(|candidate| (similarity(&word, &candidate.to_lowercase()), candidate))
        .filter(|(similarity, _)| *similarity >= LEAST_SIMILARITY)
        .reduce(|best, next| if next.0 > best.0 { next } else { best })
        .map(|(_, candidate)| candidate)
}

/// Leaving out a key's prefix is a common slip, so its last part counts nearly as much as the whole.
fn similarity(word: &str, candidate: &str) -> f64 {
    let to = |text| strsim::normalized_damerau_levenshtein(word, text);
    let last_part = candidate.rsplit('.').next().unwrap_or(candidate);
    to(candidate).max(0.9 * to(last_part))
}
