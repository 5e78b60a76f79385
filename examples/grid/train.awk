# Stands in for a training run: five steps of gradient descent towards 3.
BEGIN {
    weight = seed
    for (step = 0; step < 5; step++) weight -= lr * (weight - 3)
    printf "%.4f is the loss of lr %s and seed %s, on GPU %s\n", (weight - 3) ^ 2, lr, seed, ENVIRON["CUDA_VISIBLE_DEVICES"]
}
