-- Version 3: an override is compared with the review that was on show, and no longer with hashes of its wording.
ALTER TABLE commands DROP COLUMN objections;
ALTER TABLE reviews RENAME COLUMN objections TO tool_files;
