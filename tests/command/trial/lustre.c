/* A liblustreapi.so that writes what it was asked for to LUSTRE_LOG, and returns LUSTRE_STATUS. Like
 * the real one, it has made the file by the time that it fails. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int llapi_file_create(const char *path, unsigned long long size, int first, int count, int pattern) {
    FILE *log = fopen(getenv("LUSTRE_LOG"), "a");
    fprintf(log, "size %llu, first %d, count %d, pattern %d\n", size, first, count, pattern);
    fclose(log);
    close(open(path, O_WRONLY | O_CREAT, 0644));
    return atoi(getenv("LUSTRE_STATUS"));
}
