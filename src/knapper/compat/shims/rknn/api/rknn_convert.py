from knapper.compat.rknn_convert import main

if __name__ == "__main__":
    main()
