//! The built-in sinks, and the threads that run sinks.

use cairn_core::Registry;

/// Every built-in kind of spy, stone and sink. A new sink takes a file and a line here.
pub fn registry() -> Registry {
    Registry::without_sinks()
}
