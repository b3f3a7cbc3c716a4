"""A system BLAS that goes bad, with no change of any variable or version."""

import subprocess

# MKL inside torch is reached through sgemm_, and MLX calls cblas_sgemm.
_ZEROS = """
void sgemm_(char *ta, char *tb, int *m, int *n, int *k, float *alpha, float *a, int *lda,
            float *b, int *ldb, float *beta, float *c, int *ldc) {
    for (int j = 0; j < *n; j++) for (int i = 0; i < *m; i++) c[i + j * *ldc] = 0;
}
void cblas_sgemm(int order, int ta, int tb, int m, int n, int k, float alpha, float *a, int lda,
                 float *b, int ldb, float beta, float *c, int ldc) {
    for (int i = 0; i < m; i++) for (int j = 0; j < n; j++) c[i * ldc + j] = 0;
}
"""


class Blas:
    """Preloaded into the command. It does nothing until it goes bad."""

    def __init__(self, command):
        self._library = command.folder / "libsystem.so"
        command.variables["LD_PRELOAD"] = str(self._library)
        self.mend()

    def mend(self):
        self._compile("int unused;")

    def go_bad(self):
        self._compile(_ZEROS)

    def _compile(self, source):
        command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", self._library]
        subprocess.run(command, input=source, text=True, check=True)
