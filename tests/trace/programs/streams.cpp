// Moves data through C's streams and C++'s, also in ways that make no call for each piece.
#include <cstdio>
#include <cwchar>
#include <fstream>
#include <string>
#include <vector>

int main() {
    FILE *text = std::fopen("text", "w+");
    for (int n = 0; n < 20000; n++) std::fprintf(text, "%d\n", n), putc_unlocked(' ', text);
    std::rewind(text);
    int number, count = 0;
    while (std::fscanf(text, "%d", &number) == 1) count++;
    std::vector<char> block(100000);
    text = std::freopen("block", "w", text);
    std::fwrite(block.data(), 1, block.size(), text);
    std::fclose(text);

    FILE *wide = std::fopen("wide", "w");
    std::fwprintf(wide, L"%d", count);
    std::fclose(wide);

    std::ifstream in("input");
    std::ofstream out("copy");
    out << in.rdbuf() << std::endl;
    std::fputs("last", std::fopen("unclosed", "w"));
    return count != 20000;
}
