//! The syntax of `synchronous_standby_names`, as a publisher reports it.

/// Whether a valid value of that setting names the standby, or has a `*`.
pub fn lists_standby(setting: &[u8], standby: &[u8]) -> bool {
    let (mut names, mut is_quoted) = (vec![Vec::new()], false);
    let mut bytes = setting.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' if !is_quoted || bytes.next_if_eq(&b'"').is_none() => is_quoted = !is_quoted,
            // What came before is the method and the count.
            b'(' if !is_quoted => names = vec![Vec::new()],
            b',' if !is_quoted => names.push(Vec::new()),
            _ if !is_quoted && (byte == b')' || byte.is_ascii_whitespace()) => {}
            _ => names.last_mut().expect("there is always one").push(byte),
        }
    }
    names.iter().any(|name| name == b"*" || name.eq_ignore_ascii_case(standby))
}
