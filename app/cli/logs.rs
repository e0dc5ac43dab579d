//! Where logs go: to standard error, but not while the live screen is on the same terminal.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The most bytes that are held. Later messages are only counted.
const MAX_HELD: usize = 1 << 20;

#[derive(Default)]
struct Held {
    text: Vec<u8>,
    dropped: u64,
}

static HELD: Mutex<Option<Held>> = Mutex::new(None);

fn held() -> MutexGuard<'static, Option<Held>> {
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes one whole message in each write.
pub struct Writer;

impl Write for Writer {
    fn write(&mut self, message: &[u8]) -> io::Result<usize> {
        match &mut *held() {
            None => io::stderr().write_all(message)?,
            Some(held) if held.text.len() < MAX_HELD => held.text.extend(message),
            Some(held) => held.dropped += 1,
        }
        Ok(message.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Keeps logs back until it is dropped. On the screen each would shift the picture, and the next frame would wipe it.
pub struct Hold(());

impl Hold {
    pub fn for_screen() -> Option<Hold> {
        let draws = io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        (draws && io::stderr().is_terminal()).then(|| {
            *held() = Some(Held::default());
            Hold(())
        })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let Some(Held { text, dropped }) = held().take() else { return };
        let more = if dropped > 0 { format!("and {dropped} more messages\n") } else { String::new() };
        // The line is cleared of the `^C` that the terminal has echoed.
        _ = io::stderr().write_all(&[b"\r\x1b[K", &text[..], more.as_bytes()].concat());
    }
}
