package io.tensorckpt.write;

/** A planned file, at the path where the successful task attempt wrote it. */
record WrittenFile(String path, PlannedFile plan) {}
