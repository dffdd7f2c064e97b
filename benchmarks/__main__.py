from benchmarks import compare

compare.main()
