//! Advice for glibc's allocator. With another C library these functions do nothing.

/// For a command. glibc extends a thread's heap a page at a time, and each step stops the other threads. With thousands of
/// statements that is an eighth of the review. It would also map fresh pages for each large block, such as the one that
/// compiling a pattern takes.
pub fn grow_in_large_steps() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it only sets numbers of the allocator's.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TOP_PAD, 32 << 20);
    }
}

/// For the service, after a job. glibc keeps what a review has freed, and each review may run in another of its heaps, so
/// the service would grow for thousands of reviews.
pub fn give_back_what_is_free() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the first call only sets a number of the allocator's, and the second touches only memory that is free.
    unsafe {
        // This is the default, but glibc raises it unless it is set.
        libc::mallopt(libc::M_TRIM_THRESHOLD, 128 << 10);
        libc::malloc_trim(0);
    }
}
