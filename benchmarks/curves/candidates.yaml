# The settings from which the portfolio is chosen. Each is trained on every task in tasks/.
decaying:
  shared:
    optimizer: adamw
    gradient_clip: 1
    lr_scheduler: cosine
    warmup_epochs: 0.5
    patience: none
    keep: objective
  columns: [architecture, cell, hidden_size, embeddings, feature_norm, learning_rate, weight_decay, label_smoothing,
    image_dropout, embedding_dropout, output_dropout, batch_size, min_token_count, max_epochs, self_critical_epochs,
    self_critical_learning_rate]
  rows:
    # Drawn at random
    - [par_inject, lstm, 192, separate, standardised, 0.002, 0.1, 0, 0.3, 0, 0.5, 64, 4, 12, 3, 0.00063]
    - [merge, gru, 256, tied, centred_l2, 0.0068, 0.03, 0.1, 0.5, 0.3, 0.1, 32, 2, 6]
    - [init_inject, lstm, 128, separate, centred_l2, 0.008, 0.03, 0, 0.5, 0.3, 0.1, 32, 4, 12]
    - [merge, gru, 192, tied, standardised, 0.003, 0.3, 0.1, 0.1, 0.15, 0.3, 64, 2, 9, 3, 0.00032]
    - [merge, lstm, 256, tied, centred_l2, 0.004, 0.3, 0, 0.3, 0.15, 0.3, 64, 4, 6, 3, 0.00023]
    # Near the winner of spaces/wide.yaml, and near the best of those above
    - [init_inject, gru, 256, separate, centred_l2, 0.0037, 0.1, 0, 0.125, 0.125, 0.375, 50, 3, 9]
    - [init_inject, gru, 256, tied, centred_l2, 0.006, 0.1, 0.1, 0.3, 0.15, 0.3, 32, 2, 8]
    - [init_inject, gru, 256, separate, standardised, 0.002, 0.1, 0.1, 0.5, 0.15, 0.3, 32, 3, 7, 3, 0.0002]
    - [merge, gru, 256, separate, standardised, 0.003, 0.1, 0.1, 0.5, 0.15, 0.3, 32, 2, 8]
    - [merge, gru, 128, tied, centred_l2, 0.01, 0.1, 0.1, 0.3, 0.15, 0.1, 32, 2, 12]
    - [init_inject, gru, 256, tied, standardised, 0.004, 0.1, 0.1, 0.3, 0.15, 0.3, 32, 2, 8]
constant:
  shared: {patience: none}
  columns: [architecture, cell, hidden_size, learning_rate, image_dropout, output_dropout, batch_size,
    min_token_count, max_epochs]
  rows:
    # Rates against widths
    - [merge, gru, 64, 0.002, 0, 0, 50, 2, 8]
    - [merge, gru, 64, 0.004, 0, 0, 50, 2, 8]
    - [merge, gru, 64, 0.008, 0, 0, 50, 2, 8]
    - [merge, gru, 64, 0.016, 0, 0, 50, 2, 8]
    - [init_inject, gru, 64, 0.002, 0, 0, 50, 2, 8]
    - [init_inject, gru, 64, 0.004, 0, 0, 50, 2, 8]
    - [init_inject, gru, 64, 0.008, 0, 0, 50, 2, 8]
    - [init_inject, gru, 64, 0.016, 0, 0, 50, 2, 8]
    - [merge, gru, 256, 0.002, 0, 0, 50, 2, 8]
    - [merge, gru, 256, 0.004, 0, 0, 50, 2, 8]
    - [merge, gru, 256, 0.008, 0, 0, 50, 2, 8]
    - [merge, gru, 256, 0.001, 0, 0, 50, 2, 8]
    # Drawn at random
    - [merge, gru, 128, 0.0045, 0.25, 0.3, 50, 2, 6]
    - [merge, gru, 128, 0.01, 0.5, 0, 32, 2, 12]
    - [par_inject, lstm, 128, 0.0045, 0.25, 0.3, 32, 2, 6]
    - [par_inject, gru, 128, 0.003, 0.25, 0, 32, 4, 8]
    - [par_inject, lstm, 64, 0.007, 0, 0.3, 32, 3, 12]
    - [merge, gru, 128, 0.003, 0.5, 0, 50, 3, 8]
    - [init_inject, gru, 64, 0.007, 0, 0, 50, 3, 6]
    - [init_inject, gru, 64, 0.003, 0.25, 0.3, 50, 3, 6]
    - [par_inject, lstm, 64, 0.01, 0.25, 0, 50, 2, 12]
    - [init_inject, gru, 64, 0.003, 0.25, 0, 32, 4, 8]
    - [merge, gru, 64, 0.01, 0.5, 0.3, 50, 4, 8]
    - [merge, gru, 128, 0.007, 0, 0.3, 32, 2, 12]
    - [merge, gru, 128, 0.0045, 0.25, 0, 32, 2, 8]
    - [merge, gru, 64, 0.0045, 0.25, 0.3, 50, 4, 8]
    - [init_inject, lstm, 64, 0.007, 0, 0, 32, 2, 8]
    - [merge, gru, 128, 0.01, 0.5, 0.3, 50, 2, 8]
