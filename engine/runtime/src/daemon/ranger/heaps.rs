//! Keeps glibc from holding on to what the ranger has freed.
//!
//! Left alone, it raises its thresholds to the largest block that was ever freed, and gives threads up to eight heaps for each
//! CPU. Each connection of the web server has a buffer of 13 MB and a thread, so in time every heap would keep that much.

#[cfg(target_env = "gnu")]
pub(super) fn bound() {
    for (setting, value) in
        [(libc::M_MMAP_THRESHOLD, 2 << 20), (libc::M_TRIM_THRESHOLD, 4 << 20), (libc::M_ARENA_MAX, 8)]
    {
        // SAFETY: it takes plain numbers, and changes them under the allocator's own lock.
        #[allow(unsafe_code)]
        let _ = unsafe { libc::mallopt(setting, value) };
    }
}

#[cfg(not(target_env = "gnu"))]
pub(super) fn bound() {}
